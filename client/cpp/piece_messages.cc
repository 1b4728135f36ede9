#include "narrowcast/client/cpp/piece_messages.h"

#include <utility>
#include <vector>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/messages.h"

namespace narrowcast::internal {
namespace {

using engine::FlatTensor;

engine::Tensor RangeTensor(const Range* ranges, int64_t blocks) {
  std::vector<Range> pairs(ranges, ranges + blocks);
  for (Range& pair : pairs) pair.below |= ~kMagnitudeBits;  // Now its lowest value.
  return FlatTensor(DataType::kFloat32, pairs.data(), 2 * blocks);
}

void GiveScales(const engine::Task& task, engine::Scaling& scaling) {
  const Scales& scales = task.scales;
  const int64_t blocks = task.scaled.grid.blocks;
  if (scales.global_scale != nullptr && !ComputesGlobalScale(task.scaled)) {
    scaling.global_scale = FlatTensor(DataType::kFloat32, scales.global_scale, 1);
  }
  if (const Search& search = task.scaled.search; search.window > 0) {
    scaling.importance =
        FlatTensor(DataType::kFloat32, scales.importance, ImportanceElements(search));
    if (HasFeedback(search))
      scaling.importance->shape = {WindowCount(search), search.window, search.window};
  }
  if (task.origin.ranges != nullptr) {
    scaling.range = RangeTensor(task.origin.ranges, blocks);
  } else if (task.scaled.rule == ScaleRule::kGiven) {
    scaling.scale = FlatTensor(task.scaled.scale_type, scales.scale, blocks);
    if (scales.zero_point == nullptr) return;
    scaling.zero_point = FlatTensor(DataType::kInt32, scales.zero_point, blocks);
  }
}

absl::Status TakeScales(const v1::Scaling& scaling, const engine::Task& task) {
  const ScaledCast& scaled = task.scaled;
  const int64_t blocks = scaled.grid.blocks;
  ABSL_RETURN_IF_ERROR(
      CopyReplyData(scaling.scale(), task.scales.scale, ByteSize(scaled.scale_type, blocks)));
  if (ComputesGlobalScale(scaled)) {
    ABSL_RETURN_IF_ERROR(
        CopyReplyData(scaling.global_scale(), task.scales.global_scale, sizeof(float)));
  }
  if (task.scales.zero_point == nullptr) return absl::OkStatus();
  std::vector<uint8_t> packed(ByteSize(scaled.cast.to, blocks));
  ABSL_RETURN_IF_ERROR(CopyReplyData(scaling.zero_point(), packed.data(), std::ssize(packed)));
  return cpu::Convert({scaled.cast.to, DataType::kInt32}, packed.data(), task.scales.zero_point,
                      blocks)
      .status();
}

}  // namespace

v1::ConvertRequest MessageForPiece(const engine::Request& whole,
                                   const engine::PieceTask& prepared) {
  const engine::Task& task = prepared.task;
  engine::Request request = engine::RequestForPiece(whole, prepared.piece, task.input.chunks());
  if (task.has_scales()) GiveScales(task, request.scaling);
  return wire::ToProto(request);
}

absl::Status TakeReply(const v1::ConvertResponse& reply, engine::Task& task) {
  ABSL_RETURN_IF_ERROR(
      wire::CheckUnderstood(task.scaled.cast.modes, task.scaled.search.enabled(), reply));
  task.counts = {reply.overflow_count(), reply.nan_count()};
  if (task.report_error) task.error = wire::FromProto(reply.error());
  ABSL_RETURN_IF_ERROR(CopyReplyData(reply.output(), task.output.host(), task.output.size()));
  if (task.scaled.rule == ScaleRule::kGiven) return absl::OkStatus();
  return TakeScales(reply.scaling(), task);
}

absl::Status CopyReplyData(const v1::Tensor& tensor, void* to, int64_t bytes) {
  if (std::cmp_not_equal(tensor.data().size(), bytes)) {
    return absl::InternalError(
        absl::StrCat("the server sent ", tensor.data().size(), " bytes in place of ", bytes));
  }
  engine::CopyFromCord(tensor.data(), to);
  return absl::OkStatus();
}

}  // namespace narrowcast::internal
