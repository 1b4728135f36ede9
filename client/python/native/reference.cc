// Test vectors for a device, and the rule that it follows.
#include "narrowcast/client/python/native/functions.h"
#include "narrowcast/reference/identify.h"
#include "narrowcast/reference/vectors.h"

namespace narrowcast::python {

PyObject* MakeVectors(PyObject* arguments) {
  reference::Pair pair;
  if (PyArg_ParseTuple(arguments, "bb", &pair.from, &pair.to) == 0) return nullptr;
  engine::Tensor vectors = reference::TensorOf(pair.from, reference::VectorsFor(pair));
  const std::string_view bytes = vectors.data.Flatten();
  return Py_BuildValue("LN", static_cast<long long>(vectors.shape[0]),
                       PyByteArray_FromStringAndSize(bytes.data(), bytes.size()));
}

PyObject* IdentifyRule(PyObject* arguments) {
  Operand inputs;
  Operand outputs;
  if (PyArg_ParseTuple(arguments, "O&O&", ReadOperand, &inputs, ReadOperand, &outputs) == 0) {
    return nullptr;
  }
  const absl::StatusOr<files::Json> report = WithoutGil(
      [&] { return reference::Identify(*inputs.ToTensor(true), *outputs.ToTensor(true)); });
  return report.ok() ? PyUnicode_FromString(files::Dump(*report).c_str()) : Raise(report.status());
}

}  // namespace narrowcast::python
