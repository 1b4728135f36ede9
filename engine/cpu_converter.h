// Converts on the calling thread, with more threads for a large tensor. It keeps no threads or
// other state between calls, so it costs nothing to make and works after a fork.
#pragma once

#include "narrowcast/engine/converter.h"

namespace narrowcast::engine {

class CpuConverter final : public Converter {
 public:
  // The most for one call. 0 is one for each core that the process may use.
  explicit CpuConverter(int threads = 0) : threads_(threads) {}

  absl::StatusOr<std::string> DeviceNames() override { return "cpu"; }

 private:
  absl::StatusOr<Result> Run(const Request& request, const Conversion& conversion,
                             absl::Span<uint8_t> output) override;

  int threads_;
};

}  // namespace narrowcast::engine
