// The random words of stochastic rounding, for host and device.
//
// Element i of the whole, flattened tensor has word i mod 4 of Philox4x32-10, whose counter is
// floor(i / 4) and whose key is the seed, both with their low words first.
#pragma once

#include <cstdint>

#include "narrowcast/kernels/cast.h"
#include "narrowcast/kernels/host_device.h"

namespace narrowcast::internal {

// The constants of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
inline constexpr int kPhiloxRounds = 10;
inline constexpr uint32_t kPhiloxFactor0 = 0xD2511F53;
inline constexpr uint32_t kPhiloxFactor1 = 0xCD9E8D57;
inline constexpr uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
inline constexpr uint32_t kPhiloxKeyStep1 = 0xBB67AE85;

struct FourWords {
  uint32_t words[4];
};

NARROWCAST_HOST_DEVICE FourWords Philox(FourWords counter, uint64_t key) {
  auto low_key = static_cast<uint32_t>(key);
  auto high_key = static_cast<uint32_t>(key >> 32U);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint32_t* const c = counter.words;
    const uint64_t first = uint64_t{kPhiloxFactor0} * c[0];
    const uint64_t second = uint64_t{kPhiloxFactor1} * c[2];
    counter = {
        {static_cast<uint32_t>(second >> 32U) ^ c[1] ^ low_key, static_cast<uint32_t>(second),
         static_cast<uint32_t>(first >> 32U) ^ c[3] ^ high_key, static_cast<uint32_t>(first)}};
    low_key += kPhiloxKeyStep0;
    high_key += kPhiloxKeyStep1;
  }
  return counter;
}

// Those of the elements from 4 * `quad` on.
NARROWCAST_HOST_DEVICE FourWords WordsOfQuad(uint64_t seed, uint64_t quad) {
  return Philox({{static_cast<uint32_t>(quad), static_cast<uint32_t>(quad >> 32U), 0, 0}}, seed);
}

NARROWCAST_HOST_DEVICE uint64_t SeedOf(const Cast& cast) {
#ifdef __CUDA_ARCH__
  if (cast.seed_on_gpu != nullptr) return __ldg(cast.seed_on_gpu);
#endif
  return cast.seed;
}

// For a kernel that takes elements one by one, mostly in order.
class RandomWords {
 public:
  NARROWCAST_HOST_DEVICE explicit RandomWords(const Cast& cast)
      : needed_(cast.modes.rounding == Rounding::kStochastic),
        seed_(needed_ ? SeedOf(cast) : 0),
        first_index_(cast.first_index) {}

  // Of the cast's element `offset`. It is 0 unless the cast is stochastic.
  NARROWCAST_HOST_DEVICE uint32_t operator[](int64_t offset) {
    if (!needed_) return 0;
    const auto index = static_cast<uint64_t>(first_index_ + offset);
    if (index / 4 != quad_) last_ = WordsOfQuad(seed_, quad_ = index / 4);
    // Not by indexing, which would move them out of a GPU's registers.
    const uint32_t* const words = last_.words;
    return index % 4 < 2 ? (index % 2 == 0 ? words[0] : words[1])
                         : (index % 2 == 0 ? words[2] : words[3]);
  }

 private:
  bool needed_;
  uint64_t seed_;
  int64_t first_index_;
  uint64_t quad_ = ~uint64_t{0};
  FourWords last_{};
};

}  // namespace narrowcast::internal
