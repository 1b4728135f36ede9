// Finds where other libraries' arrays lie.
#include <dlpack/dlpack.h>

#include <algorithm>
#include <span>

#include "narrowcast/client/python/native/functions.h"

namespace narrowcast::python {
namespace {

// What the members of a group have in common.
struct Likeness {
  explicit Likeness(const DLTensor& tensor)
      : device(tensor.device),
        type(tensor.dtype),
        shape(tensor.shape, tensor.shape + tensor.ndim) {}

  // Whether the tensor is like this, and dense and aligned too.
  bool Fits(const DLTensor& tensor, uintptr_t address) const {
    if (tensor.device.device_type != device.device_type ||
        tensor.device.device_id != device.device_id || tensor.dtype.code != type.code ||
        tensor.dtype.bits != type.bits || type.bits < 8 || address % (type.bits / 8) != 0 ||
        !std::ranges::equal(shape, std::span(tensor.shape, tensor.ndim))) {
      return false;
    }
    int64_t stride = 1;
    for (int axis = tensor.ndim - 1; axis >= 0; stride *= shape[axis--]) {
      if (shape[axis] > 1 && tensor.strides[axis] != stride) return false;
    }
    return stride > 0;
  }

  DLDevice device;
  DLDataType type;
  Shape shape;
};

}  // namespace

// NumPy's own ways to an address take longer than converting a small array.
PyObject* AddressOf(PyObject* arguments) {
  const char* data = nullptr;
  Py_ssize_t size = 0;
  if (PyArg_ParseTuple(arguments, "y#", &data, &size) == 0) return nullptr;
  return PyLong_FromVoidPtr(const_cast<char*>(data));
}

// It takes a tenth as long as asking each tensor in Python.
PyObject* AddressesIfAlike(PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* tensors = nullptr;
  if (PyArg_ParseTuple(arguments, "OO!", &capsule, &PyList_Type, &tensors) == 0) return nullptr;
  const auto* const api =
      static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule, "dlpack_exchange_api"));
  if (api == nullptr) return nullptr;
  if (api->header.version.major != DLPACK_MAJOR_VERSION) Py_RETURN_NONE;
  Owned addresses(PyList_New(PyList_Size(tensors)));
  std::optional<Likeness> likeness;
  for (Py_ssize_t i = 0; addresses != nullptr && i < PyList_Size(tensors); ++i) {
    DLTensor tensor;
    if (api->dltensor_from_py_object_no_sync(PyList_GetItem(tensors, i), &tensor) != 0) {
      PyErr_Clear();  // It is sparse, say. A call for it alone says so.
      Py_RETURN_NONE;
    }
    if (!likeness) likeness.emplace(tensor);
    const uintptr_t address = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
    if (!likeness->Fits(tensor, address)) Py_RETURN_NONE;
    PyObject* const number = PyLong_FromSize_t(address);
    if (number == nullptr || PyList_SetItem(addresses.get(), i, number) != 0) return nullptr;
  }
  return addresses.release();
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
