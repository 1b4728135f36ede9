#include "narrowcast/kernels/schemes.h"

#include <algorithm>
#include <array>

#include "narrowcast/kernels/spelling.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast {
namespace {

using enum DataType;
using enum ScaleRule;
using enum Scheme::Blocks;

constexpr auto kSchemes = std::to_array<Scheme>({
    {"int8", kInt8, kAbsmax, kTensor},
    {"int8-channel", kInt8, kAbsmax, kChannel},
    {"int4-group128", kInt4, kAbsmax, kGroup, 128},
    {"int4-group64", kInt4, kAbsmax, kGroup, 64},
    {"int4-group32", kInt4, kAbsmax, kGroup, 32},
    {"int4-group128-asym", kInt4, kMinmax, kGroup, 128},
    {"int4-group64-asym", kInt4, kMinmax, kGroup, 64},
    {"int4-group32-asym", kInt4, kMinmax, kGroup, 32},
    {"fp8", kFloat8E4m3fn, kAbsmax, kTensor},
    {"fp8-channel", kFloat8E4m3fn, kAbsmax, kChannel},
    {"fp8-block", kFloat8E4m3fn, kAbsmax, kTile, 128},
    {"mxfp8", kFloat8E4m3fn, kMxFloor, kGroup, 32},
    {"mxfp6", kFloat6E2m3fn, kMxFloor, kGroup, 32},
    {"mxfp4", kFloat4E2m1fn, kMxFloor, kGroup, 32},
    {"nvfp4", kFloat4E2m1fn, kNvfp4, kGroup, 16},
});

}  // namespace

Shape Scheme::BlockShape(size_t rank) const {
  rank = std::max<size_t>(rank, 1);
  if (blocks == kTensor || (blocks == kChannel && rank == 1)) return {};
  Shape shape(rank, blocks == kChannel ? -1 : 1);
  if (blocks == kChannel) {
    shape.front() = 1;
  } else {
    std::fill_n(shape.rbegin(), std::min<size_t>(rank, blocks == kTile ? 2 : 1), size);
  }
  return shape;
}

std::span<const Scheme> Schemes() { return kSchemes; }

absl::StatusOr<Scheme> FindScheme(std::string_view name) {
  std::array<std::string_view, kSchemes.size()> names;
  std::ranges::transform(kSchemes, names.begin(), &Scheme::name);
  ABSL_ASSIGN_OR_RETURN(const size_t place, FindChoice("scheme", name, names));
  return kSchemes[place];
}

}  // namespace narrowcast
