// Any config, patterns and tensors as a checkpoint. A plan must stay within the tensors' bytes.
#include <fuzzer/FuzzedDataProvider.h>

#include "absl/log/check.h"
#include "narrowcast/client/checkpoint/layout.h"
#include "narrowcast/client/checkpoint/plan.h"

namespace narrowcast::checkpoint {
namespace {

// Bytes alone would seldom make a header whose offsets add up, which another fuzzer covers.
void AddTensor(FuzzedDataProvider& input, Source& source) {
  using enum DataType;
  std::string name = input.PickValueInArray({"a.q_proj", "a.k_proj", "a.gate", "lm_head", ""});
  name += input.PickValueInArray<std::string_view>(
      {kWeight, kPackedWeight, kScale, kGlobalScale, kDeepSeekScale, ".input_scale", ""});
  const DataType type = input.PickValueInArray(
      {kBfloat16, kFloat32, kFloat8E4m3fn, kFloat8E8m0fnu, kFloat4E2m1fn, kInt8, kUint8, kBool});
  Shape shape(input.PickValueInArray<size_t>({2, 0, 1, 3}));
  for (int64_t& extent : shape) {
    extent = input.PickValueInArray<int64_t>({1, 0, 2, 3, 16, 32, 129, int64_t{1} << 56});
  }
  if (ElementCount(shape).ok()) source.tensors[name] = {files::MakeEntry(name, type, shape)};
}

void CheckPlan(const absl::StatusOr<Plan>& plan) {
  if (!plan.ok()) return;
  CHECK_OK(files::ParseJsonObject(plan->config_text, "the new config").status());
  for (const Step& step : plan->steps) {
    if (step.kind == Step::Kind::kCopy) continue;
    const bool quantizes = step.kind == Step::Kind::kQuantize;
    const int64_t elements = ElementCount(step.shape).value();
    const int64_t blocks = ElementCount(ScaleShape(step.shape, step.block_shape)).value();
    const files::SafetensorsEntry& narrow = quantizes ? step.outputs[0] : *step.input;
    const files::SafetensorsEntry& wide = quantizes ? *step.input : step.outputs[0];
    const files::SafetensorsEntry& scale = quantizes ? step.outputs[1] : *step.scale;
    CHECK_EQ(narrow.bytes, ByteSize(step.narrow_type, elements));
    CHECK_EQ(wide.bytes, ByteSize(wide.type(), elements));
    CHECK_EQ(scale.bytes, ByteSize(step.scale_type, blocks));
  }
}

}  // namespace
}  // namespace narrowcast::checkpoint

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace narrowcast;
  using namespace narrowcast::checkpoint;
  FuzzedDataProvider input(data, size);  // It takes text from the front, and choices from the end.
  Source source;
  for (int count = input.ConsumeIntegralInRange(0, 6); count > 0; --count) AddTensor(input, source);
  const QuantizeOptions options{
      .scheme = *FindCheckpointScheme(input.PickValueInArray({"fp8-block", "mxfp4", "nvfp4"})),
      .ignore = {input.ConsumeBytesAsString(input.ConsumeIntegralInRange(0, 15))}};
  source.config_text = input.ConsumeRemainingBytesAsString();
  absl::StatusOr<files::Json> config = files::ParseJsonObject(source.config_text, "");
  if (!config.ok()) return 0;
  source.config = *std::move(config);
  CheckPlan(PlanQuantize(source, options));
  CheckPlan(PlanDequantize(source, DataType::kBfloat16));
  return 0;
}
