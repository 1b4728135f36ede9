// Stochastic rounding in SIMD. It picks the neighbour as a float32, which the usual half-even store
// then takes as it is, with its saturation, NaN and counts.
#if defined(NARROWCAST_KERNELS_CPU_STOCHASTIC_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NARROWCAST_KERNELS_CPU_STOCHASTIC_INL_H_
#undef NARROWCAST_KERNELS_CPU_STOCHASTIC_INL_H_
#else
#define NARROWCAST_KERNELS_CPU_STOCHASTIC_INL_H_
#endif

#include <array>

#include "narrowcast/kernels/cpu/lanes-inl.h"
#include "narrowcast/kernels/cpu/tuning.h"
#include "narrowcast/kernels/rules/random_words.h"

HWY_BEFORE_NAMESPACE();
namespace narrowcast::cpu::internal::HWY_NAMESPACE {

using Words = hn::Vec<hn::RebindToUnsigned<FloatTag>>;

// Writes the words of a vector of quads from `quad` on, in the order of their elements.
HWY_INLINE void WriteRandomWords(uint64_t seed, uint64_t quad, uint32_t* words) {
  using namespace narrowcast::internal;
  const Words start = hn::Set(kU32, static_cast<uint32_t>(quad));
  Words c0 = hn::Add(start, hn::Iota(kU32, 0));
  // A mask is -1, so this carries into the counter's second word.
  Words c1 = hn::Sub(hn::Set(kU32, static_cast<uint32_t>(quad >> 32U)),
                     hn::VecFromMask(kU32, hn::Lt(c0, start)));
  Words c2 = hn::Zero(kU32);
  Words c3 = hn::Zero(kU32);
  auto low_key = static_cast<uint32_t>(seed);
  auto high_key = static_cast<uint32_t>(seed >> 32U);
  const Words factor0 = hn::Set(kU32, kPhiloxFactor0);
  const Words factor1 = hn::Set(kU32, kPhiloxFactor1);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const Words next0 = hn::Xor3(hn::MulHigh(c2, factor1), c1, hn::Set(kU32, low_key));
    const Words next2 = hn::Xor3(hn::MulHigh(c0, factor0), c3, hn::Set(kU32, high_key));
    c1 = hn::Mul(c2, factor1);
    c3 = hn::Mul(c0, factor0);
    c0 = next0;
    c2 = next2;
    low_key += kPhiloxKeyStep0;
    high_key += kPhiloxKeyStep1;
  }
  hn::StoreInterleaved4(c0, c1, c2, c3, kU32, words);
}

// The words of a block's elements.
class BlockWords {
 public:
  HWY_INLINE void Draw(const Cast& cast) {
    const auto index = static_cast<uint64_t>(cast.first_index);
    skipped_ = index % 4;
    for (size_t i = 0; i < skipped_ + kBlockElements; i += 4 * hn::Lanes(kU32)) {
      WriteRandomWords(cast.seed, (index + i) / 4, &words_[i]);
    }
  }

  HWY_INLINE Words At(size_t i) const { return hn::LoadU(kU32, &words_[skipped_ + i]); }

 private:
  std::array<uint32_t, kBlockElements + 4 * kMaxLanes> words_;
  size_t skipped_ = 0;
};

template <DataType kTo>
HWY_INLINE Floats PickNeighbour(Floats x, Words random) {
  constexpr const Format& kTarget = kFormat<kTo>;
  const Floats magnitude = hn::Abs(x);
  Floats picked;
  if constexpr (kTo == DataType::kBfloat16) {
    const Ints sum = hn::Add(BitsOf(magnitude), hn::BitCast(kI32, hn::ShiftRight<16>(random)));
    // The largest float32 stands for the step past the end, so that it counts as an overflow.
    picked = hn::Min(AsFloats(hn::And(sum, Splat(0xFFFF0000))), hn::Set(kF32, 0x1.FFFFFEp127F));
  } else {
    Ints step = Splat(127U << 23U);
    if constexpr (!kTarget.is_integer()) {
      step = hn::Sub(hn::Max(hn::And(BitsOf(magnitude), Splat(0x7F800000)),
                             Splat(uint64_t{128 - kTarget.bias} << 23U)),
                     Splat(uint64_t{kTarget.mantissa_bits} << 23U));
    }
    const Floats steps = hn::Mul(magnitude, AsFloats(hn::Sub(Splat(254U << 23U), step)));
    const Floats below = hn::Floor(steps);
    const Words fraction =
        hn::ConvertTo(kU32, hn::Mul(hn::Sub(steps, below), hn::Set(kF32, 0x1p32F)));
    const auto away = hn::RebindMask(kF32, hn::Gt(fraction, hn::Not(random)));
    picked = hn::Mul(hn::Add(below, hn::IfThenElseZero(away, hn::Set(kF32, 1))), AsFloats(step));
  }
  return hn::IfThenElse(hn::IsFinite(x), hn::CopySignToAbs(picked, x), x);
}

}  // namespace narrowcast::cpu::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
