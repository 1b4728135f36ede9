// Carries out a plan's steps a piece at a time, from file to file, so that memory does not grow
// with a tensor.
//
// All threads go through the steps in order and share each one's pieces. So a few large tensors
// keep every core busy, and memory depends on the tensors' shapes but not on their number.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "narrowcast/client/checkpoint/piece_buffers.h"
#include "narrowcast/client/checkpoint/plan.h"
#include "narrowcast/client/checkpoint/shared_pieces.h"
#include "narrowcast/engine/converter.h"
#include "narrowcast/engine/cutting/measurement.h"
#include "narrowcast/engine/cutting/totals.h"

namespace narrowcast::checkpoint {

// Thread-safe.
class StepRunner {
 public:
  // `advance` is told of input bytes as they are done, and returns false to give up.
  StepRunner(const Source& source, const Plan& plan, engine::Converter& converter,
             std::function<bool(int64_t)> advance);

  // Does what is left of a step, whose outputs have their offsets in `shard`. Only the thread that
  // completes it gets its result.
  absl::StatusOr<std::optional<QuantizationError>> Join(const Step& step, const files::File& shard,
                                                        PieceBuffers& buffers);

 private:
  struct Converting {
    SharedPieces pieces;
    engine::TotalsAdder totals;
  };
  struct Measuring {
    explicit Measuring(DataType type) : measurement(type, ScaleRule::kNvfp4, 0) {}
    SharedPieces pieces;
    engine::Measurement measurement;
  };

  absl::Status Copy(const Step& step, int64_t index, const files::File& shard,
                    PieceBuffers& buffers) const;
  absl::Status Convert(const Step& step, const engine::Request& whole, const engine::Piece& piece,
                       const files::File& shard, PieceBuffers& buffers);
  // The request for the step's whole tensor, with no data.
  absl::StatusOr<engine::Request> WholeRequest(const Step& step, PieceBuffers& buffers);
  absl::StatusOr<engine::Tensor> ReadScales(const Step& step, const engine::Piece& piece) const;
  absl::StatusOr<float> SharedGlobalScale(const Step& step, PieceBuffers& buffers);
  absl::Status Advance(int64_t bytes) const;

  const Source& source_;
  engine::Converter& converter_;
  std::function<bool(int64_t)> advance_;
  // By a step's input. Only their values change.
  std::map<const StoredTensor*, Converting> converting_;
  std::map<const StoredTensor*, Measuring> measuring_;
};

}  // namespace narrowcast::checkpoint
