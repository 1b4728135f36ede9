#include "narrowcast/tests/support/scaled_samples.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "absl/strings/str_cat.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/tests/support/samples.h"

namespace narrowcast::test {
namespace {

using enum DataType;
using enum ScaleRule;

class CaseMaker {
 public:
  explicit CaseMaker(uint64_t seed) : random_(seed), tuned_(seed % 2 == 1) {}

  oracle::ScaledCase Make(int64_t most_elements) {
    ChooseCast();
    ChooseRule();
    do {
      ChooseShape();
    } while (*ElementCount(case_.shape) > most_elements);
    if (OneIn(30)) case_.shape[random_() % case_.shape.size()] = 0;
    const oracle::BlockMap map = oracle::MapBlocks(case_.shape, case_.block_shape);
    std::vector<float> sizes(map.blocks);
    const bool extreme = OneIn(3);
    std::ranges::generate(sizes, [&] { return BlockSize(extreme); });
    if (case_.rule == kGiven) GiveScales(sizes);
    if (case_.rule == kNvfp4 && OneIn(3))
      case_.given.global = Pick({1e-3F, 0.37F, 100.0F, 0x1p119F, 0x1p-140F});
    if (IsWideFloat(case_.cast.from)) {
      FillWide(map, sizes);
    } else {
      case_.codes = RandomCodes(case_.cast.from, map.block_of.size(), random_());
    }
    return std::move(case_);
  }

 private:
  bool OneIn(uint64_t odds) { return random_() % odds == 0; }
  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  void ChooseCast() {
    const DataType wide = Pick({kFloat32, kBfloat16, kFloat16});
    narrow_ = tuned_ || OneIn(4)
                  ? Pick({kInt8, kInt4, kFloat8E4m3fn, kFloat8E5m2, kFloat4E2m1fn, kFloat4E2m1fn})
                  : Pick({kInt2, kInt16, kUint2, kUint4, kUint8, kUint16, kFloat8E4m3fnuz,
                          kFloat8E5m2fnuz, kFloat6E2m3fn, kFloat6E3m2fn, kFloat8E4m3, kFloat8E3m4,
                          kFloat8E4m3b11fnuz});
    const bool quantize = !OneIn(4);
    case_.cast = {quantize ? wide : narrow_,
                  quantize ? narrow_ : wide,
                  {Rounding::kHalfEven, quantize ? Overflow::kSaturate : Overflow::kNonfinite}};
    if (OneIn(narrow_ == kFloat4E2m1fn ? 3 : 10)) {
      case_.cast.modes.rounding = Rounding::kStochastic;
      case_.cast.seed = random_();
      case_.cast.first_index = Pick<int64_t>({0, 0, 0, 7, (int64_t{1} << 34) - 64});
      return;
    }
    if (!OneIn(tuned_ ? 8 : 2)) return;
    const std::vector<Cast> casts = oracle::AllCasts(kFloat32, case_.cast.to);
    const Cast& other = casts[random_() % casts.size()];
    case_.cast.modes.rounding = other.modes.rounding;
    case_.cast.modes.subnormals =
        Pick({Subnormals::kKeep, Subnormals::kKeep, Subnormals::kKeep, Subnormals::kFlushInputs,
              Subnormals::kFlushOutputs, Subnormals::kFlush});
    if (other.modes.overflow != Overflow::kError) case_.cast.modes.overflow = other.modes.overflow;
  }

  void ChooseRule() {
    if (!IsWideFloat(case_.cast.from) || OneIn(5)) {
      case_.scale_type = Pick({kFloat32, kBfloat16, kFloat16, kFloat8E4m3fn, kFloat8E8m0fnu});
      return;
    }
    case_.rule = oracle::IsInteger(narrow_) ? Pick({kAbsmax, kAbsmax, kMinmax})
                                            : Pick({kAbsmax, kMxFloor, kMxRceil, kMxEven});
    if (oracle::IsInteger(narrow_) && FormatOf(narrow_).sign_bit != 0 && OneIn(4)) {
      case_.rule = kFullRange;
    }
    case_.scale_type = IsMx(case_.rule) ? kFloat8E8m0fnu : Pick({kFloat32, kBfloat16, kFloat16});
    if (narrow_ == kFloat4E2m1fn && OneIn(2)) {
      case_.rule = kNvfp4;
      case_.scale_type = kFloat8E4m3fn;
    }
  }

  void ChooseShape() {
    case_.shape.assign(Between(1, tuned_ ? 2 : 4), 0);
    case_.block_shape = case_.shape;
    for (size_t dim = 0; dim < case_.shape.size(); ++dim) {
      const int64_t unit = tuned_ && dim + 1 == case_.shape.size() ? 16 : 1;
      case_.shape[dim] = unit * Between(1, Pick({3, 12, 70, 300, 3000, 20000}));
      case_.block_shape[dim] = OneIn(4) ? -1 : unit * Pick({1, 1, 1, 2, 2, 3, 8, 32, 128, 300});
    }
    if (OneIn(8)) case_.block_shape.clear();
  }

  float BlockSize(bool extreme) {
    if (OneIn(10)) return 0;
    // Within a quarter of the wide type's largest value, where a scale may have to be lowered.
    if (extreme && OneIn(4)) {
      const DataType wide = IsWideFloat(case_.cast.from) ? case_.cast.from : case_.cast.to;
      const auto largest = static_cast<float>(oracle::Value(wide, FormatOf(wide).max_code));
      return OneIn(2) ? largest : largest * (1 - static_cast<float>(random_() % 1024) / 4096);
    }
    const int exponent = extreme && OneIn(2) ? Between(-149, 127) : Between(-12, 12);
    return std::ldexp(1 + static_cast<float>(random_() % 4096) / 4096, exponent);
  }

  void GiveScales(const std::vector<float>& sizes) {
    oracle::Rounder rounder(case_.scale_type);
    const bool global = case_.scale_type == kFloat8E4m3fn && OneIn(2);
    const bool zero_points =
        oracle::IsInteger(narrow_) && OneIn(tuned_ && narrow_ != kInt4 ? 8 : 2);
    const bool may_be_nan = case_.scale_type == kFloat8E8m0fnu && !IsWideFloat(case_.cast.from);
    std::vector<uint64_t> codes;
    for (const float size : sizes) {
      rounder.Set(OneIn(20) ? BlockSize(true) : size / 8);
      const uint64_t code = rounder.Get(Rounding::kHalfEven, Overflow::kSaturate).code;
      codes.push_back(may_be_nan && OneIn(20) ? 255 : std::max<uint64_t>(code, 1));
      if (!zero_points) continue;
      const uint64_t zero_point = random_() % (uint64_t{1} << oracle::Bits(narrow_));
      case_.given.zero_point.push_back(static_cast<int32_t>(oracle::Value(narrow_, zero_point)));
    }
    case_.given.scale = oracle::Pack(case_.scale_type, codes);
    if (global) case_.given.global = Pick({0.3F, 1e-30F, 7e30F});
  }

  void FillWide(const oracle::BlockMap& map, const std::vector<float>& sizes) {
    oracle::Rounder rounder(case_.cast.from);
    const auto special_odds = Pick<uint64_t>({30, 3000, 1U << 30U});
    // Coarse fractions of a block's size put many quotients on, or an ulp from, a tie.
    const int steps = Pick({14, 24, 254, 896, 1 << 23});
    const int lowest = Pick({-steps, -steps, 0, -steps / 3});
    for (const int64_t block : map.block_of) {
      float value =
          sizes[block] * (static_cast<float>(Between(lowest, steps)) / static_cast<float>(steps));
      if (OneIn(50)) value = std::ldexp(value, -Between(0, 140));
      const bool special = OneIn(special_odds);
      rounder.Set(special ? Pick<float>({NAN, INFINITY, -INFINITY, -0.0F}) : value);
      case_.codes.push_back(
          rounder.Get(Rounding::kHalfEven, special ? Overflow::kNonfinite : Overflow::kSaturate)
              .code);
    }
  }

  std::mt19937_64 random_;
  bool tuned_;
  DataType narrow_{};
  oracle::ScaledCase case_;
};

}  // namespace

oracle::ScaledCase RandomScaledCase(uint64_t seed, int64_t most_elements) {
  return CaseMaker(seed).Make(most_elements);
}

std::string Describe(const oracle::ScaledCase& problem) {
  return absl::StrCat(testing::PrintToString(problem.cast), ", shape ",
                      ShapeToString(problem.shape), ", blocks ", ShapeToString(problem.block_shape),
                      ", rule ", Name(problem.rule), ", scale ", Name(problem.scale_type));
}

ScaledCast ToScaledCast(const oracle::ScaledCase& problem) {
  return {.cast = problem.cast,
          .grid = MakeBlockGrid(problem.shape, problem.block_shape).value(),
          .rule = problem.rule,
          .scale_type = problem.scale_type,
          .global_scale_given = problem.given.global.has_value()};
}

oracle::ScaleValues ScaleStorage(const oracle::ScaledCase& problem) {
  oracle::ScaleValues values = problem.given;
  const int64_t blocks = ToScaledCast(problem).grid.blocks;
  values.scale.resize(ByteSize(problem.scale_type, blocks), 0xA5);
  if (problem.rule == kMinmax) values.zero_point.resize(blocks, -12345);
  if (problem.rule == kNvfp4 && !values.global) values.global = -1;
  return values;
}

Scales PointersTo(oracle::ScaleValues& values) {
  return {.scale = values.scale.data(),
          .zero_point = values.zero_point.empty() ? nullptr : values.zero_point.data(),
          .global_scale = values.global ? &*values.global : nullptr};
}

testing::AssertionResult SameScaledResult(const oracle::ScaledCase& problem,
                                          const oracle::ScaledResult& expected,
                                          const oracle::ScaledResult& actual) {
  const auto failure = [&] { return testing::AssertionFailure() << Describe(problem) << ": "; };
  if (expected.scales.global != actual.scales.global) return failure() << "wrong global scale";
  if (expected.scales.scale != actual.scales.scale) {
    const auto wrong = std::ranges::mismatch(expected.scales.scale, actual.scales.scale).in1;
    return failure() << "wrong scale at byte " << wrong - expected.scales.scale.begin();
  }
  if (expected.scales.zero_point != actual.scales.zero_point)
    return failure() << "wrong zero point";
  const testing::AssertionResult same =
      SameResult(problem.cast, problem.codes, expected.tensor, actual.tensor);
  return same ? same : failure() << same.message();
}

}  // namespace narrowcast::test
