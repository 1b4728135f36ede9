// The usual ways to quantize, by name.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "narrowcast/kernels/scaled_cast.h"

namespace narrowcast {

struct Scheme {
  enum class Blocks : uint8_t {
    kTensor,
    kChannel,  // Each index of the first dimension.
    kGroup,    // `size` elements along the last dimension.
    kTile,     // `size` by `size` in the last two.
  };

  std::string_view name;
  DataType dtype{};
  ScaleRule rule{};
  Blocks blocks{};
  int64_t size = 0;

  Shape BlockShape(size_t rank) const;
};

std::span<const Scheme> Schemes();
// An error lists the names.
absl::StatusOr<Scheme> FindScheme(std::string_view name);

}  // namespace narrowcast
