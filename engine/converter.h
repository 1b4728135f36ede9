// Whatever answers requests: this process's CPU or GPUs, or servers. All give the same bits.
//
//     auto converter = engine::OpenLocalConverter();
//     auto result = (*converter)->Convert({.input = {type, shape, data}, .to = DataType::kInt8});
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "narrowcast/engine/request.h"

namespace narrowcast::engine {

struct Conversion;

// Thread-safe. A call returns only once nothing writes to its output any more, even if it fails.
class Converter {
 public:
  virtual ~Converter() = default;

  absl::StatusOr<Result> Convert(const Request& request);

  // Writes the output to `output`, which must have just its size, and leaves the result's data
  // empty. It then takes no memory in proportion to the tensor but for scales.
  absl::StatusOr<Result> ConvertInto(const Request& request, absl::Span<uint8_t> output);

  // Every device that a result may name, with commas between.
  virtual absl::StatusOr<std::string> DeviceNames() = 0;

 private:
  // The request has been checked, `conversion` describes it, and `output` has the right size.
  virtual absl::StatusOr<Result> Run(const Request& request, const Conversion& conversion,
                                     absl::Span<uint8_t> output) = 0;
};

}  // namespace narrowcast::engine
