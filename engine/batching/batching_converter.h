// A Converter whose calls wait for a batcher of its own.
#pragma once

#include "narrowcast/engine/batching/batcher.h"
#include "narrowcast/engine/converter.h"

namespace narrowcast::engine {

class BatchingConverter final : public Converter {
 public:
  // The lanes must hold batches of Batcher::kDefaultBatchBytes.
  explicit BatchingConverter(Devices devices);

  absl::StatusOr<std::string> DeviceNames() override;

 private:
  absl::StatusOr<Result> Run(const Request& request, const Conversion& conversion,
                             absl::Span<uint8_t> output) override;

  Batcher batcher_;
};

}  // namespace narrowcast::engine
