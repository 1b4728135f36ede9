// A Converter that calls servers, for code that is to run as well with them as without.
#pragma once

#include <utility>

#include "narrowcast/client/cpp/client.h"
#include "narrowcast/engine/converter.h"

namespace narrowcast {

class RemoteConverter final : public engine::Converter {
 public:
  // The client must outlive it. `options` are for each of its calls.
  explicit RemoteConverter(Client& client, CallOptions options = {})
      : client_(client), options_(std::move(options)) {}

  // Those of one of the servers.
  absl::StatusOr<std::string> DeviceNames() override;

 private:
  absl::StatusOr<engine::Result> Run(const engine::Request& request,
                                     const engine::Conversion& conversion,
                                     absl::Span<uint8_t> output) override;

  Client& client_;
  CallOptions options_;
};

}  // namespace narrowcast
