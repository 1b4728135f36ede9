#include "narrowcast/checkpoint/run/rounded.h"

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/conversion.h"
#include "narrowcast/files/codecs.h"

namespace narrowcast::checkpoint {
namespace {

bool Fits(const files::NamedTensor& tensor, const Step& step, float global_scale) {
  const Encoding& output = step.output;
  const Shape shape = {output.matrix_rows, output.columns};
  const Shape block = {output.block_rows, output.block_columns};
  if (!tensor.scaling || tensor.type != output.type || tensor.shape != shape) return false;
  const engine::Scaling& scaling = *tensor.scaling;
  const auto has = [&](const std::optional<engine::Tensor>& given, DataType type) {
    return given && given->type == type && given->shape == ScaleShape(shape, block);
  };
  const absl::Cord global = scaling.global_scale.value_or(engine::Tensor{}).data;
  return scaling.block_shape == block && has(scaling.scale, output.scale_type) &&
         (step.scheme->rule == ScaleRule::kMinmax ? has(scaling.zero_point, output.type)
                                                  : !scaling.zero_point) &&
         global == engine::Borrow(&global_scale, step.fused.empty() ? 0 : sizeof(global_scale));
}

// `form` says what it should hold, and `fits` whether it does.
absl::StatusOr<files::NamedTensor> ReadOne(
    const std::string& path, std::string_view form,
    absl::FunctionRef<bool(const files::NamedTensor&)> fits) {
  ABSL_ASSIGN_OR_RETURN(const absl::Cord bytes, files::ReadWhole(path));
  ABSL_ASSIGN_OR_RETURN(files::TensorFile file,
                        Prefixed(files::DecodeSafetensors(bytes), files::Quoted(path), ": "));
  if (file.tensors.size() == 1 && fits(file.tensors[0])) return std::move(file.tensors[0]);
  return Invalid(files::Quoted(path), " does not hold it in ", form);
}

}  // namespace

absl::Status StoreReplaced(const Step& step, TensorWriter& writer) {
  const TensorInfo& output = step.output.elements();
  ABSL_ASSIGN_OR_RETURN(const files::NamedTensor tensor,
                        ReadOne(step.rounded.at(0), "its own type and size", [&](const auto& read) {
                          return !read.scaling && read.type == output.type &&
                                 std::cmp_equal(read.data.size(), output.bytes);
                        }));
  return writer.Write(output, 0, tensor.data);
}

absl::Status StoreRounded(const Step& step, int64_t matrix, float global_scale, PieceBuffer& buffer,
                          TensorWriter& writer) {
  ABSL_ASSIGN_OR_RETURN(const files::NamedTensor tensor,
                        ReadOne(step.rounded.at(matrix), step.scheme->name,
                                [&](const auto& read) { return Fits(read, step, global_scale); }));
  const std::span<uint8_t> elements = buffer.Take(static_cast<int64_t>(tensor.data.size()));
  engine::CopyFromCord(tensor.data, elements.data());
  const Encoding& output = step.output;
  return output.layout->Encode(output, matrix * output.matrix_rows, elements, *tensor.scaling,
                               writer);
}

}  // namespace narrowcast::checkpoint
