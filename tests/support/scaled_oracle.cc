#include "narrowcast/tests/support/scaled_oracle.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace narrowcast::oracle {
namespace {

using enum DataType;
using enum ScaleRule;

float AsFloat(DataType type, uint64_t code) { return static_cast<float>(Value(type, code)); }

class BlockScaler {
 public:
  explicit BlockScaler(const ScaledCase& problem)
      : problem_(problem),
        input_(problem.cast.from),
        element_(problem.cast.to),
        scale_(problem.scale_type) {}

  // The scale's code and the zero point.
  std::pair<uint64_t, int32_t> Compute(const std::vector<float>& block, float global) {
    float low = 0;
    float high = 0;
    for (const float x : block) {
      if (std::isnan(x) && IsMx(problem_.rule)) return {255, 0};
      if (!std::isfinite(x) && !IsMx(problem_.rule)) continue;
      low = std::min(low, x);
      high = std::max(high, x);
    }
    const float amax = std::max(-low, high);
    const float top = Element(INFINITY);
    if (problem_.rule != kMinmax) {
      const uint64_t code = SymmetricScale(amax, top, global);
      return {amax == 0 || std::isinf(amax) ? code : Lowered(code, Reach(top), global), 0};
    }

    const float bottom = Element(-INFINITY);
    const float steps = top - bottom;
    const uint64_t code = Scale(std::isinf(high - low) ? high / steps - low / steps
                                                       : (amax == 0 ? 1 : high - low) / steps);
    const float zero_point = Element(bottom - low / AsFloat(problem_.scale_type, code));
    return {Lowered(code, std::max(top - zero_point, zero_point - bottom), 1),
            static_cast<int32_t>(zero_point)};
  }

 private:
  uint64_t SymmetricScale(float amax, float top, float global) {
    if (problem_.rule == kAbsmax) return Scale(amax == 0 ? 1 : amax / top);
    if (problem_.rule == kFullRange) return Scale(amax == 0 ? 1 : amax / (top + 0.5F));
    return problem_.rule == kNvfp4 ? Scale(amax / (6 * global)) : MxExponent(amax, top) + 127;
  }

  bool IsFiniteAsInput(float value) {
    input_.Set(value);
    return std::isfinite(
        Value(problem_.cast.from, input_.Get(Rounding::kHalfEven, Overflow::kNonfinite).code));
  }

  // The highest code up to `code` under which `reach` dequantizes to a finite value, by bisection.
  uint64_t Lowered(uint64_t code, float reach, float global) {
    const auto fits = [&](uint64_t each) {
      return IsFiniteAsInput(reach * (AsFloat(problem_.scale_type, each) * global));
    };
    if (fits(code)) return code;
    uint64_t low = 1;
    while (code - low > 1) (fits((low + code) / 2) ? low : code) = (low + code) / 2;
    return low;
  }

  float Reach(float top) {
    if (reach_ != 0) return reach_;
    using enum Rounding;
    constexpr std::array kNearest = {kHalfEven,       kHalfOdd, kHalfAway,
                                     kHalfTowardZero, kHalfUp,  kHalfDown};
    reach_ = std::max(top, -Element(-INFINITY));
    if (problem_.rule == kAbsmax &&
        std::ranges::count(kNearest, problem_.cast.modes.rounding) > 0) {
      const float edge =
          (top + 0.5F) * AsFloat(problem_.scale_type, Lowered(Scale(INFINITY), top, 1));
      if (!IsFiniteAsInput(edge)) reach_ = top;
    }
    return reach_;
  }

  float Element(long double value, Rounding rounding = Rounding::kHalfEven) {
    element_.Set(value);
    return AsFloat(problem_.cast.to, element_.Get(rounding, Overflow::kSaturate).code);
  }

  uint64_t Scale(float value) {
    scale_.Set(std::fabs(value));
    return std::max<uint64_t>(scale_.Get(Rounding::kHalfEven, Overflow::kSaturate).code, 1);
  }

  int MxExponent(float amax, float top) {
    if (amax == 0) return -127;
    if (std::isinf(amax)) return problem_.rule == kMxRceil ? 127 : 128 - std::ilogb(top);
    int exponent = std::ilogb(amax) - std::ilogb(top);
    const long double scaled = std::ldexp(static_cast<long double>(amax), -exponent);
    if (problem_.rule == kMxRceil && scaled > top) ++exponent;
    // One binade down, the element's precision can be had without meeting its largest value.
    if (problem_.rule == kMxEven && std::ilogb(Element(scaled / 2)) == std::ilogb(top)) ++exponent;
    return std::clamp(exponent, -127, 127);
  }

  const ScaledCase& problem_;
  Rounder input_;
  Rounder element_;
  Rounder scale_;
  float reach_ = 0;
};

ScaleValues ComputeScales(const ScaledCase& problem, const BlockMap& map) {
  ScaleValues scales = problem.given;
  std::vector<std::vector<float>> blocks(map.blocks);
  float amax = 0;
  for (size_t i = 0; i < problem.codes.size(); ++i) {
    const float x = AsFloat(problem.cast.from, problem.codes[i]);
    blocks[map.block_of[i]].push_back(x);
    if (std::isfinite(x)) amax = std::max(amax, std::fabs(x));
  }
  if (problem.rule == kNvfp4 && !scales.global) {
    scales.global = amax == 0 ? 1 : std::max(amax / 2688, 0x1p-140F);
  }
  BlockScaler scaler(problem);
  std::vector<uint64_t> codes;
  for (const std::vector<float>& block : blocks) {
    const auto [code, zero_point] = scaler.Compute(block, scales.global.value_or(1));
    codes.push_back(code);
    if (problem.rule == kMinmax) scales.zero_point.push_back(zero_point);
  }
  scales.scale = Pack(problem.scale_type, codes);
  return scales;
}

class ElementScaler {
 public:
  explicit ElementScaler(const Cast& cast) : cast_(cast), target_(cast.to) {}

  // It takes the elements in order.
  Expected Next(uint64_t code, float scale, int32_t zero_point) {
    const float x = AsFloat(cast_.from, InputOf(cast_, code));
    const Expected result =
        IsWideFloat(cast_.from) ? Quantize(x, scale, zero_point) : Dequantize(x, scale, zero_point);
    ++offset_;
    return result;
  }

 private:
  Expected Quantize(float x, float scale, int32_t zero_point) {
    float quotient = x / scale;
    if (cast_.modes.rounding == Rounding::kAddHalfFloor) quotient += 0.5F;
    Expected result = Round(IsInteger(cast_.to) ? Whole(quotient) + zero_point : quotient, x);
    result.nan = std::isnan(x);
    result.overflow |= std::isinf(x) && std::isnan(quotient);
    return result;
  }

  Expected Dequantize(float q, float scale, int32_t zero_point) {
    return Round((q - static_cast<float>(zero_point)) * scale, q);
  }

  // A huge value keeps its sign and its 16 low bits, and stays out of range.
  long double Whole(float value) {
    if (std::isinf(value)) return value;
    integer_.Set(std::clamp(value, -0x1p40F, 0x1p40F));
    return Value(
        kInt64,
        integer_.Get(cast_.modes.rounding, Overflow::kSaturate, RandomWord(cast_, offset_)).code);
  }

  Expected Round(long double value, float input) {
    target_.Set(value);
    Expected result = target_.Get(cast_, offset_);
    result.overflow |= std::isinf(value) && std::isfinite(input);
    return result;
  }

  Cast cast_;
  size_t offset_ = 0;
  Rounder target_;
  Rounder integer_{kInt64};
};

}  // namespace

BlockMap MapBlocks(const Shape& shape, const Shape& block_shape) {
  BlockMap map{.block_of = {0}};
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const bool whole = block_shape.empty() || block_shape[dim] == -1;
    const int64_t along = whole ? 1 : (shape[dim] + block_shape[dim] - 1) / block_shape[dim];
    std::vector<int64_t> finer;
    for (const int64_t outer : map.block_of) {
      for (int64_t i = 0; i < shape[dim]; ++i) {
        finer.push_back(outer * along + (whole ? 0 : i / block_shape[dim]));
      }
    }
    map = {.block_of = std::move(finer), .blocks = map.blocks * along};
  }
  return map;
}

ScaledResult ConvertScaled(const ScaledCase& problem) {
  const BlockMap map = MapBlocks(problem.shape, problem.block_shape);
  const Cast& cast = problem.cast;
  ScaledResult result{.scales =
                          problem.rule == kGiven ? problem.given : ComputeScales(problem, map)};
  const ScaleValues& scales = result.scales;
  const std::vector<uint64_t> scale_codes = Unpack(problem.scale_type, scales.scale, map.blocks);

  ElementScaler scaler(cast);
  std::vector<uint64_t> codes;
  long double signal = 0;
  long double noise = 0;
  for (size_t i = 0; i < problem.codes.size(); ++i) {
    const int64_t block = map.block_of[i];
    const float scale = AsFloat(problem.scale_type, scale_codes[block]) * scales.global.value_or(1);
    const int32_t zero_point = scales.zero_point.empty() ? 0 : scales.zero_point[block];
    const float x = AsFloat(cast.from, problem.codes[i]);
    const Expected one = scaler.Next(problem.codes[i], scale, zero_point);
    codes.push_back(one.code);
    result.tensor.counts += {.overflow = one.overflow ? 1U : 0U, .nan = one.nan ? 1U : 0U};

    const float error = (AsFloat(cast.to, one.code) - static_cast<float>(zero_point)) * scale - x;
    if (!IsWideFloat(cast.from) || !std::isfinite(error)) continue;
    result.error.max_abs_error = std::max<double>(result.error.max_abs_error, std::fabs(error));
    signal += static_cast<long double>(x) * x;
    noise += static_cast<long double>(error) * error;
  }
  result.tensor.bytes = Pack(cast.to, codes);
  result.error.signal_energy = static_cast<double>(signal);
  result.error.noise_energy = static_cast<double>(noise);
  return result;
}

}  // namespace narrowcast::oracle
