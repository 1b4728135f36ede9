#include "narrowcast/checkpoint/run/in_memory.h"

#include "narrowcast/checkpoint/run/steps.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/conversion.h"

namespace narrowcast::checkpoint {
namespace {

struct MemoryReader final : TensorReader {
  explicit MemoryReader(const NamedTensors& tensors) : tensors(tensors) {}

  absl::Status Read(const TensorInfo& tensor, int64_t offset, std::span<uint8_t> bytes) override {
    engine::CopyFromCord(tensors.at(tensor.name).data.Subcord(offset, bytes.size()), bytes.data());
    return absl::OkStatus();
  }

  const NamedTensors& tensors;
};

struct MemoryWriter final : TensorWriter {
  absl::Status Write(const TensorInfo& tensor, int64_t offset, const absl::Cord& bytes) override {
    engine::Buffer& buffer = buffers[tensor.name];
    if (buffer == nullptr) buffer = engine::Allocate(tensor.bytes);
    engine::CopyFromCord(bytes, buffer.get() + offset);
    return absl::OkStatus();
  }

  std::map<std::string, engine::Buffer> buffers;
};

}  // namespace

absl::StatusOr<MemorySource> MemorySource::Of(std::string config_text, NamedTensors tensors) {
  MemorySource source;
  ABSL_RETURN_IF_ERROR(source.SetConfig(std::move(config_text)));
  for (const auto& [name, tensor] : tensors) {
    const auto& [type, shape, data] = tensor;
    ABSL_RETURN_IF_ERROR(
        engine::CheckTensor(type, shape, data.size(), files::Quoted(name)).status());
    source.tensors[name] = TensorInfo::Of(name, type, shape);
  }
  source.data_ = std::move(tensors);
  return source;
}

std::unique_ptr<TensorReader> MemorySource::NewReader() const {
  return std::make_unique<MemoryReader>(data_);
}

absl::StatusOr<NamedTensors> RunInMemory(const Source& source, const Plan& plan,
                                         engine::Converter& converter) {
  StepRunner runner(plan, converter, 1, [](int64_t /*bytes*/) { return true; });
  MemoryWriter writer;
  Worker worker{MatrixReader(source, converter), writer};
  NamedTensors outputs;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    ABSL_RETURN_IF_ERROR(runner.Join(index, worker).status());
    for (const TensorInfo& tensor : plan.steps[index].output.tensors) {
      outputs[tensor.name] = {tensor.type, tensor.shape,
                              engine::ToCord(std::move(writer.buffers[tensor.name]), tensor.bytes)};
    }
  }
  return outputs;
}

}  // namespace narrowcast::checkpoint
