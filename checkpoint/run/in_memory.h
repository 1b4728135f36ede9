// Runs a plan from memory to memory, for a caller that has a model's tensors and no folder.
#pragma once

#include <map>
#include <string>

#include "narrowcast/checkpoint/plan/plan.h"
#include "narrowcast/engine/converter.h"

namespace narrowcast::checkpoint {

using NamedTensors = std::map<std::string, engine::Tensor>;

class MemorySource final : public Source {
 public:
  static absl::StatusOr<MemorySource> Of(std::string config_text, NamedTensors tensors);

  std::unique_ptr<TensorReader> NewReader() const override;

 private:
  NamedTensors data_;
};

// Gives the tensors that Rewrite would put in a folder. It works on the calling thread.
absl::StatusOr<NamedTensors> RunInMemory(const Source& source, const Plan& plan,
                                         engine::Converter& converter);

}  // namespace narrowcast::checkpoint
