// Finds where other libraries' arrays lie.
#include <dlpack/dlpack.h>

#include "narrowcast/client/python/native/functions.h"

namespace narrowcast::python {

// NumPy's own ways to an address take longer than converting a small array.
PyObject* AddressOf(PyObject* arguments) {
  const char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyArg_ParseTuple(arguments, "y#", &data, &size) == 0) return nullptr;
  return PyLong_FromVoidPtr(const_cast<char*>(data));
}

// The capsule is not consumed, so the memory lasts until Python frees the capsule.
PyObject* ReadDlpack(PyObject* arguments) {
  PyObject* capsule = nullptr;
  if (PyArg_ParseTuple(arguments, "O", &capsule) == 0) return nullptr;
  const auto* const managed =
      static_cast<const DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  if (managed == nullptr) return nullptr;
  const DLTensor& tensor = managed->dl_tensor;
  const size_t stated = tensor.strides == nullptr ? 0 : tensor.ndim;
  return Py_BuildValue("NN",
                       PyLong_FromVoidPtr(static_cast<char*>(tensor.data) + tensor.byte_offset),
                       ShapeTuple({tensor.strides, stated}));
}

}  // namespace narrowcast::python
