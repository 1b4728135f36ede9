// Any config, patterns and tensors as a checkpoint. A plan must stay within the tensors' bytes.
#include <fuzzer/FuzzedDataProvider.h>

#include "absl/log/check.h"
#include "narrowcast/checkpoint/plan/plan.h"

namespace narrowcast::checkpoint {
namespace {

// A plan reads no weights, so the tensors need no bytes.
struct Hollow final : Source, TensorReader {
  std::unique_ptr<TensorReader> NewReader() const override { return std::make_unique<Hollow>(); }
  absl::Status Read(const TensorInfo& /*tensor*/, int64_t /*offset*/,
                    std::span<uint8_t> /*bytes*/) override {
    return absl::NotFoundError("it has no bytes");
  }
};

// Bytes alone would seldom make a header whose offsets add up, which another fuzzer covers.
void AddTensor(FuzzedDataProvider& input, Source& source) {
  using enum DataType;
  std::string name = input.PickValueInArray({"l.0.q_proj", "l.0.k_proj", "a.gate", "lm_head",
                                             "l.0.experts.gate_up_proj", "l.0.experts.down_proj",
                                             "l.0.experts.0.gate_proj", "l.0.experts.0.up_proj",
                                             "l.0.experts.0.down_proj", ""});
  name += input.PickValueInArray({".weight", ".weight_packed", ".weight_scale",
                                  ".weight_global_scale", ".weight_scale_inv", ".weight_shape",
                                  ".input_scale", "_scale_inv", "_blocks", "_scales", ""});
  const DataType type = input.PickValueInArray({kBfloat16, kFloat32, kFloat8E4m3fn, kFloat8E8m0fnu,
                                                kFloat4E2m1fn, kInt8, kUint8, kInt32, kBool});
  Shape shape(input.PickValueInArray<size_t>({2, 0, 1, 3, 4}));
  for (int64_t& extent : shape) {
    extent = input.PickValueInArray<int64_t>({1, 0, 2, 3, 16, 32, 64, 129, int64_t{1} << 56});
  }
  // No real file is larger, and a plan takes memory for each expert of a stack.
  if (ElementCount(shape).value_or(INT64_MAX) >= int64_t{1} << 32) return;
  source.tensors[name] = TensorInfo::Of(name, type, shape);
}

void CheckEncoding(const Encoding& encoding) {
  CHECK_LE(ByteSize(encoding.type, encoding.rows * encoding.columns), encoding.elements().bytes);
  if (!encoding.quantized()) return;
  const int64_t scales = (encoding.ScaleRow(encoding.rows - 1) + 1) * encoding.scale_columns();
  CHECK_EQ(encoding.scales().bytes, ByteSize(encoding.scale_type, scales));
}

void CheckPlan(const absl::StatusOr<Plan>& plan) {
  if (!plan.ok()) return;
  CHECK_OK(files::ParseJsonObject(plan->config_text, "the new config").status());
  for (const Step& step : plan->steps) {
    if (step.IsCopy()) continue;
    int64_t elements = 0;
    for (const Part& part : step.input.parts) {
      const auto& [encoding, window, transposed] = part.matrix;
      CheckEncoding(*encoding);
      CHECK_LE(window.row + window.rows, encoding->rows);
      CHECK_LE(window.column + window.columns, encoding->columns);
      elements += window.rows * window.columns;
    }
    CheckEncoding(step.output);
    CHECK_EQ(elements, step.output.rows * step.output.columns);
  }
}

}  // namespace
}  // namespace narrowcast::checkpoint

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace narrowcast;
  using namespace narrowcast::checkpoint;
  FuzzedDataProvider input(data, size);  // It takes text from the front, and choices from the end.
  Hollow source;
  for (int count = input.ConsumeIntegralInRange(0, 6); count > 0; --count) AddTensor(input, source);
  const QuantizeOptions options{
      .schemes = {input.PickValueInArray({"fp8-block", "mxfp4", "nvfp4", "int4-group64-asym"})},
      .ignore = {input.ConsumeBytesAsString(input.ConsumeIntegralInRange(0, 15))},
      .untested = true};
  if (!source.SetConfig(input.ConsumeRemainingBytesAsString()).ok()) return 0;
  CheckPlan(PlanQuantize(source, options, [](const QuantizeOptions&) { return ""; }));
  CheckPlan(PlanConvert(source, DataType::kFloat16));
  CheckPlan(PlanDequantize(source, DataType::kBfloat16));
  return 0;
}
