// Turns a command's arguments into a request for each tensor.
#pragma once

#include <optional>

#include "narrowcast/client/cli/arguments.h"
#include "narrowcast/files/tensor_file.h"

namespace narrowcast::cli {

class RequestMaker {
 public:
  // Any error is a mistake in the options.
  static absl::StatusOr<RequestMaker> Parse(const TensorArguments& arguments);

  // Whether the command is for this tensor, when a file has several and none is named.
  bool Suits(const files::NamedTensor& tensor) const;
  // Refuses options that the tensor leaves no use for.
  absl::Status CheckOptionsApply(const files::NamedTensor& tensor) const;
  absl::StatusOr<engine::Request> For(const files::NamedTensor& tensor) const;

 private:
  absl::Status ParseScaling(const TensorArguments& arguments);
  absl::Status CheckQuantize();
  absl::Status TryOnZeros() const;
  engine::Request RequestFor(engine::Tensor input, DataType default_type) const;

  engine::Request request_;  // All that does not depend on the tensor.
  std::optional<Scheme> scheme_;
  std::optional<Shape> block_shape_;
};

}  // namespace narrowcast::cli
