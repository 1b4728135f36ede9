#include "narrowcast/reference/vectors.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
#include <set>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/rules/cast_rule.h"

namespace narrowcast::reference {
namespace {

static_assert(LDBL_MANT_DIG >= 64, "it must hold every value of every format");

long double MagnitudeOf(const Format& format, uint64_t code) {
  const internal::Exact value = internal::Decode(format, code);
  return std::ldexp(static_cast<long double>(value.magnitude), value.exponent);
}

// Gathers the source's codes around the magnitudes that matter, with both signs.
class Gatherer {
 public:
  explicit Gatherer(const Format& from) : from_(from) {
    for (const uint64_t code : {uint64_t{0}, from.max_code, from.max_code + 1, from.nan_code}) {
      Add(code);
    }
    if (!from.is_float()) return;
    Add(from.max_code + 2);  // A signalling NaN.
    AddAround(MagnitudeOf(from, 1));
    AddAround(std::ldexp(1.0L, 1 - from.bias));
  }

  // The magnitude, as nearly as the source has it, and its neighbours there.
  void AddAround(long double magnitude) {
    const uint64_t below = Below(magnitude);
    for (const uint64_t code : {below - (below > 0 ? 1 : 0), below, below + 1}) {
      Add(std::min(code, from_.max_code));
    }
  }

  // A point where rounding changes, and values so near it that a first rounding to float32,
  // float16 or bfloat16 would land on it, or would just not.
  void AddBoundary(long double magnitude) {
    AddAround(magnitude);
    if (magnitude == 0) return;
    for (const int bits : {7, 9, 10, 12, 23, 25}) {
      const long double nudge = std::ldexp(1.0L, std::ilogb(magnitude) - bits);
      for (const long double near : {magnitude - nudge, magnitude + nudge}) Add(Below(near));
    }
  }

  Codes Take() const { return {codes_.begin(), codes_.end()}; }

 private:
  uint64_t Below(long double magnitude) const {
    int exponent = 0;
    const auto digits = static_cast<uint64_t>(std::ldexp(std::frexp(magnitude, &exponent), 64));
    internal::Tally ignored;
    return internal::CastRule(from_, from_,
                              {.rounding = Rounding::kFloor, .overflow = Overflow::kSaturate})
        .Encode({.magnitude = digits, .exponent = exponent - 64}, ignored);
  }

  void Add(uint64_t code) {
    const uint64_t mask = from_.sign_bit | from_.max_code | from_.nan_code;
    codes_.insert(code & mask);
    if (from_.sign_bit != 0) codes_.insert(from_.is_float() ? code | from_.sign_bit : -code & mask);
  }

  const Format& from_;
  std::set<uint64_t> codes_;
};

// A few codes at each place where a format changes its ways.
std::set<uint64_t> LandmarksOf(const Format& format, int precision_of_source) {
  const uint64_t binade = uint64_t{1} << format.mantissa_bits;
  std::vector<uint64_t> places = {1, format.max_code};
  if (format.is_float()) {
    places.push_back(binade);
    // From 1, and from where the integers of a source are first rounded or last hold a fraction.
    for (const int exponent :
         {0, format.mantissa_bits + 1, format.mantissa_bits + 2, precision_of_source - 2}) {
      places.push_back((format.bias + exponent) * binade);
    }
  } else {
    for (const int bits : {7, 10, 23}) places.push_back(uint64_t{1} << bits);
  }
  std::set<uint64_t> codes;
  for (const uint64_t place : places) {
    for (const uint64_t code : {place - 2, place - 1, place, place + 1, place + 2}) {
      if (code <= format.max_code) codes.insert(code);
    }
  }
  return codes;
}

void AddTies(const Format& format, int precision_of_source, Gatherer& gatherer) {
  for (const uint64_t code : LandmarksOf(format, precision_of_source)) {
    const long double value = MagnitudeOf(format, code);
    // Past the end, the gap is that of the top binade.
    const long double gap = code < format.max_code ? MagnitudeOf(format, code + 1) - value
                            : format.is_float()
                                ? std::ldexp(1.0L, format.max_exponent() - format.mantissa_bits)
                                : 1;
    for (const long double part : {0.0L, 0.5L, 1.0L}) gatherer.AddBoundary(value + part * gap);
    for (const long double part : {0.25L, 0.75L}) gatherer.AddAround(value + part * gap);
    // The tie for a signed integer's lowest value lies one further out.
    gatherer.AddAround(value + 1.5L * gap);
  }
}

}  // namespace

Codes VectorsFor(const Pair& pair) {
  const Format& from = FormatOf(pair.from);
  if (from.bits <= 16) {
    Codes all(from.kind == FormatKind::kBool ? 2 : size_t{1} << from.bits);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  Gatherer gatherer(from);
  AddTies(FormatOf(pair.to), from.is_float() ? from.mantissa_bits + 1 : from.bits - 1, gatherer);
  // Where the types that a faulty conversion may pass through end.
  for (const DataType type : {DataType::kFloat32, DataType::kFloat16, DataType::kBfloat16}) {
    for (const uint64_t code : {uint64_t{1}, FormatOf(type).max_code}) {
      for (const long double factor : {0.5L, 1.0L, 1.5L}) {
        gatherer.AddAround(factor * MagnitudeOf(FormatOf(type), code));
      }
    }
  }
  for (const int bits : {8, 16, 24, 31, 32, 53, 63, 64}) {
    gatherer.AddBoundary(std::ldexp(1.0L, bits));
    gatherer.AddAround(std::ldexp(1.0L, bits) + 1.5L);
  }
  return gatherer.Take();
}

Codes CodesOf(const engine::Tensor& tensor) {
  absl::Cord data = tensor.data;
  const auto* const bytes = reinterpret_cast<const uint8_t*>(data.Flatten().data());
  Codes codes(ElementCount(tensor.shape).value_or(0));
  for (size_t i = 0; i < codes.size(); ++i) {
    codes[i] = internal::LoadCode(bytes, FormatOf(tensor.type).bits, i);
  }
  return codes;
}

engine::Tensor TensorOf(DataType type, const Codes& codes) {
  return {type, {std::ssize(codes)}, engine::PackCodes(type, codes)};
}

}  // namespace narrowcast::reference
