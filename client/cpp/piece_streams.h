// Internal: converts a large tensor in pieces, over a ConvertStream on each connection.
#pragma once

#include "narrowcast/client/cpp/channels.h"
#include "narrowcast/engine/conversion.h"

namespace narrowcast::internal {

// No piece, with its reply, is over `piece_bytes`. Faster connections take more pieces, and a
// broken one's go to another. The status of a failure is that of the earliest piece that fails, as
// it would be for the whole tensor. The result's output has no data: that is in `output`.
absl::StatusOr<engine::Result> StreamPieces(Channels& channels, const Retries& retries,
                                            const engine::Request& request,
                                            const engine::Conversion& conversion,
                                            int64_t piece_bytes, uint8_t* output);

}  // namespace narrowcast::internal
