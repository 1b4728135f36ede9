// Carries out a plan's steps a piece at a time, so that memory does not grow with a tensor.
//
// All threads go through the steps in order and share each one's bands. So a few large tensors
// keep every core busy, and memory depends on the tensors' shapes but not on their number.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "narrowcast/checkpoint/plan/plan.h"
#include "narrowcast/checkpoint/run/matrix_reader.h"
#include "narrowcast/checkpoint/run/shared_pieces.h"

namespace narrowcast::checkpoint {

// What one thread keeps from step to step.
struct Worker {
  MatrixReader reader;
  TensorWriter& writer;
  PieceBuffer importance;
  PieceBuffer output;
};

// Thread-safe.
class StepRunner {
 public:
  // `advance` is told of the weights' bytes as they are done, and returns false to give up.
  StepRunner(const Plan& plan, engine::Converter& converter, int threads,
             std::function<bool(int64_t)> advance)
      : plan_(plan),
        converter_(converter),
        threads_(threads),
        advance_(std::move(advance)),
        shared_(plan.steps.size()) {}

  // Does what is left of a step. Only the thread that completes it gets its result.
  absl::StatusOr<std::optional<QuantizationError>> Join(size_t index, Worker& worker);
  // From the largest magnitude among the steps that are fused with it.
  absl::StatusOr<float> SharedGlobalScale(const Step& step, MatrixReader& reader);

 private:
  // What the threads share of one step.
  struct Shared {
    SharedPieces measuring;
    SharedPieces converting;
    absl::Mutex mutex;
    uint32_t largest ABSL_GUARDED_BY(mutex) = 0;  // As the bits of a float32 magnitude.
    // By a piece's row, so that they are added in one order, whatever the bands were.
    std::map<int64_t, QuantizationError> errors ABSL_GUARDED_BY(mutex);
  };

  // Whether this thread ended the last one.
  absl::StatusOr<bool> DoPieces(size_t index, Worker& worker);
  absl::Status Copy(const Step& step, int64_t piece, Worker& worker) const;
  absl::Status WritePlain(const Step& step, const Part& band, Worker& worker) const;
  absl::Status QuantizeBand(size_t index, const Part& band, float global_scale, Worker& worker);
  absl::Status QuantizePiece(size_t index, const Part& piece, absl::Cord data, float global_scale,
                             Worker& worker);
  absl::Status Advance(int64_t bytes) const;

  const Plan& plan_;
  engine::Converter& converter_;
  int threads_;
  std::function<bool(int64_t)> advance_;
  std::vector<Shared> shared_;
};

}  // namespace narrowcast::checkpoint
