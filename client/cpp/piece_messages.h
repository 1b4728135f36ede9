// Internal: lets a server run one piece's task, as a device would.
#pragma once

#include "narrowcast/engine/cutting/cutter.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast::internal {

// `whole` is the request that the piece was cut from.
v1::ConvertRequest MessageForPiece(const engine::Request& whole, const engine::PieceTask& prepared);

// Puts the output, the computed scales, the counts and the error where the task wants them.
absl::Status TakeReply(const v1::ConvertResponse& reply, engine::Task& task);

// A server that sends the wrong amount must not make the client write out of bounds.
absl::Status CopyReplyData(const v1::Tensor& tensor, void* to, int64_t bytes);

}  // namespace narrowcast::internal
