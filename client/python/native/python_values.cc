#include "narrowcast/client/python/native/python_values.h"

#include <string>
#include <vector>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/conversion.h"

namespace narrowcast::python {

std::optional<engine::Tensor> Operand::ToTensor(bool with_data) const {
  if (type == DataType{}) return std::nullopt;
  return engine::Tensor{type, shape, with_data ? engine::Borrow(address, bytes()) : absl::Cord()};
}

int ReadAddress(PyObject* object, void* address) {
  *static_cast<void**>(address) = PyLong_AsVoidPtr(object);
  return PyErr_Occurred() == nullptr ? 1 : 0;
}

int ReadAddresses(PyObject* list, void* addresses) {
  const Py_ssize_t count = PyList_Size(list);
  for (Py_ssize_t i = 0; i < count; ++i) {
    static_cast<std::vector<const void*>*>(addresses)->push_back(
        PyLong_AsVoidPtr(PyList_GetItem(list, i)));
  }
  return PyErr_Occurred() == nullptr ? 1 : 0;
}

int ReadShape(PyObject* object, void* shape) {
  const Py_ssize_t rank = PyTuple_Size(object);
  for (Py_ssize_t i = 0; i < rank && PyErr_Occurred() == nullptr; ++i) {
    static_cast<Shape*>(shape)->push_back(PyLong_AsLongLong(PyTuple_GetItem(object, i)));
  }
  return PyErr_Occurred() == nullptr ? 1 : 0;
}

int ReadOperand(PyObject* object, void* operand) {
  if (object == Py_None) return 1;
  auto& [type, shape, address] = *static_cast<Operand*>(operand);
  if (PyArg_ParseTuple(object, "bO&O&", &type, ReadShape, &shape, ReadAddress, &address) == 0) {
    return 0;
  }
  const int64_t bytes = IsValid(type) ? ByteSize(type, ElementCount(shape).value_or(0)) : 0;
  const absl::Status status = engine::CheckTensor(type, shape, bytes, "tensor").status();
  if (!status.ok()) Raise(status);
  return status.ok() ? 1 : 0;
}

PyObject* ShapeTuple(ShapeView shape) {
  Owned tuple(PyTuple_New(std::ssize(shape)));
  for (Py_ssize_t i = 0; tuple != nullptr && i < std::ssize(shape); ++i) {
    PyObject* const extent = PyLong_FromLongLong(shape[i]);
    if (extent == nullptr || PyTuple_SetItem(tuple.get(), i, extent) != 0) return nullptr;
  }
  return tuple.release();
}

PyObject* StoredTensor(const std::optional<engine::Tensor>& tensor) {
  if (!tensor) Py_RETURN_NONE;
  PyObject* const bytes =
      PyByteArray_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(tensor->data.size()));
  if (bytes == nullptr) return nullptr;
  engine::CopyFromCord(tensor->data, PyByteArray_AsString(bytes));
  return Py_BuildValue("iNN", static_cast<int>(tensor->type), ShapeTuple(tensor->shape), bytes);
}

PyObject* Raise(const absl::Status& status) {
  if (PyErr_Occurred() != nullptr) return nullptr;
  const Owned errors(PyImport_ImportModule("narrowcast._errors"));
  if (errors == nullptr) return nullptr;
  const std::string code = absl::StatusCodeToString(status.code());
  const std::string message(status.message());
  const Owned error(PyObject_CallMethod(
      errors.get(), "error_for", "sN", code.c_str(),
      PyUnicode_DecodeUTF8(message.c_str(), std::ssize(message), "backslashreplace")));
  if (error != nullptr) {
    PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
  }
  return nullptr;
}

}  // namespace narrowcast::python
