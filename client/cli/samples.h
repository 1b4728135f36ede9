// Random requests with their right replies, for load generators.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "narrowcast/engine/request.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast::cli {

struct Sample {
  engine::Request plain;
  v1::ConvertRequest request;  // The same, as a message.
  v1::ConvertResponse expected;

  absl::Status Check(const absl::StatusOr<v1::ConvertResponse>& response) const;
};

// Samples for each combination of input size, source type and target. A target is a type or a
// scheme. Each combination has several, so that a reply to another request is seen to be wrong.
// With `feedback`, schemes get moments as their importance.
absl::StatusOr<std::vector<Sample>> MakeSamples(const std::vector<int64_t>& sizes,
                                                const std::vector<std::string>& sources,
                                                const std::vector<std::string>& targets,
                                                bool feedback = false);

}  // namespace narrowcast::cli
