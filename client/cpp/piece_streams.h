// Internal: sends a tensor's pieces over a ConvertStream on each connection.
#pragma once

#include "narrowcast/client/cpp/channels.h"
#include "narrowcast/client/cpp/cutter.h"

namespace narrowcast::internal {

// Faster connections take more pieces, and a broken one's go to another. The status of a failure is
// that of the earliest piece that fails, as it would be for the whole tensor.
absl::Status StreamPieces(Channels& channels, const Retries& retries, Cutter& cutter);

}  // namespace narrowcast::internal
