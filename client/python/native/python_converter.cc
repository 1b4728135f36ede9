#include "narrowcast/client/python/native/python_converter.h"

#include <cstring>

namespace narrowcast::python {

absl::StatusOr<engine::Result> PythonConverter::Run(const engine::Request& request,
                                                    const engine::Conversion& /*conversion*/,
                                                    absl::Span<uint8_t> output) {
  const WithGil gil;
  const engine::Scaling& given = request.scaling;
  const Owned reply(PyObject_CallFunction(
      convert_, "iNi(NiiNNNiN)i", static_cast<int>(request.operation), StoredTensor(request.input),
      static_cast<int>(request.to), ShapeTuple(given.block_shape), static_cast<int>(given.rule),
      static_cast<int>(given.scale_type), StoredTensor(given.scale), StoredTensor(given.zero_point),
      StoredTensor(given.global_scale), static_cast<int>(given.search),
      StoredTensor(given.importance), static_cast<int>(request.report_error)));
  engine::Result result{
      .scaling = engine::Scaling{given.block_shape}, .error = QuantizationError{}, .device = name_};
  PyObject* owner = nullptr;
  Operand values;
  Operand scale;
  Operand zero_point;
  Operand global_scale;
  if (reply == nullptr ||
      PyArg_ParseTuple(reply.get(), "OO&O&O&O&(kk)(ddd)", &owner, ReadOperand, &values, ReadOperand,
                       &scale, ReadOperand, &zero_point, ReadOperand, &global_scale,
                       &result.counts.overflow, &result.counts.nan, &result.error->max_abs_error,
                       &result.error->signal_energy, &result.error->noise_energy) == 0) {
    PyErr_Clear();  // It belongs to this thread. The function has kept it for the caller's.
    return absl::AbortedError("the server's conversion failed");
  }
  if (values.bytes() != std::ssize(output))
    return absl::InternalError("a result has the wrong size");
  std::memcpy(output.data(), values.address, output.size());
  for (const auto& [operand, tensor] : {std::pair(&scale, &result.scaling->scale),
                                        {&zero_point, &result.scaling->zero_point},
                                        {&global_scale, &result.scaling->global_scale}}) {
    *tensor = operand->ToTensor(true);
    if (tensor->has_value()) (*tensor)->data = std::string((*tensor)->data);
  }
  return result;
}

}  // namespace narrowcast::python
