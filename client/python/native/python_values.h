// Carries the engine's values and statuses to and from Python.
//
// The module uses only the stable ABI of Python 3.10, so that one wheel serves every later release.
// nanobind's begins at 3.12. Every function here needs the GIL. As in Python's own API, one that
// fails returns null or 0, and has raised an exception.
#pragma once

#include <Python.h>

#include <memory>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "narrowcast/engine/request.h"

namespace narrowcast::python {

struct DecRef {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, DecRef>;

// Python's (type, shape, address), or None. The caller keeps the memory alive, and has seen to it
// that it holds such a tensor, packed and contiguous.
struct Operand {
  DataType type{};
  Shape shape;
  void* address = nullptr;

  int64_t bytes() const { return ByteSize(type, *ElementCount(shape)); }
  // Nothing for None. Only a tensor in host memory can have its data.
  std::optional<engine::Tensor> ToTensor(bool with_data) const;
};

// Converters for PyArg_ParseTuple's "O&".
int ReadAddress(PyObject* object, void* address);
int ReadAddresses(PyObject* list, void* addresses);  // To a std::vector<const void*>.
int ReadShape(PyObject* object, void* shape);
int ReadOperand(PyObject* object, void* operand);

PyObject* ShapeTuple(ShapeView shape);
// (type, shape, a copy of its bytes), or None.
PyObject* StoredTensor(const std::optional<engine::Tensor>& tensor);

// Raises the narrowcast.Error for a status that is not OK, unless Python has already raised one.
PyObject* Raise(const absl::Status& status);

// For a thread that may have let the GIL go. An exception stays raised.
class WithGil {
 public:
  WithGil() = default;
  WithGil(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = PyGILState_Ensure();
};

// False if an exception has been raised, or a signal's handler now raises one, as for Ctrl-C.
inline bool NoSignalCame() {
  const WithGil gil;
  return PyErr_Occurred() == nullptr && PyErr_CheckSignals() == 0;
}

template <typename Work>
auto WithoutGil(Work work) {
  PyThreadState* const state = PyEval_SaveThread();
  const absl::Cleanup restore = [state] { PyEval_RestoreThread(state); };
  return work();
}

}  // namespace narrowcast::python
