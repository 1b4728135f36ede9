// Converts on the calling thread, with more threads for a large tensor. It keeps no threads or
// other state between calls, so it costs nothing to make and works after a fork.
#pragma once

#include <functional>

#include "narrowcast/engine/converter.h"

namespace narrowcast::engine {

class CpuConverter final : public Converter {
 public:
  // The most for one call. 0 is one for each core that the process may use. A long call asks
  // `goes_on` several times a second, on the calling thread, and is cancelled if that says no.
  explicit CpuConverter(int threads = 0, std::function<bool()> goes_on = nullptr)
      : threads_(threads), goes_on_(std::move(goes_on)) {}

  absl::StatusOr<std::string> DeviceNames() override { return "cpu"; }

 private:
  absl::StatusOr<Result> Run(const Request& request, const Conversion& conversion,
                             absl::Span<uint8_t> output) override;

  int threads_;
  std::function<bool()> goes_on_;
};

}  // namespace narrowcast::engine
