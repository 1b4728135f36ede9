#include "narrowcast/tests/support/oracle.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <optional>

#include "narrowcast/kernels/rules/random_words.h"

namespace narrowcast::oracle {

static_assert(LDBL_MANT_DIG >= 64);

struct Type {
  DataType id{};
  int bits = 0;
  long double min = 0;
  long double max = 0;
  int precision = 0;  // Significant bits; 0 for an integer.
  int min_exponent = 0;
  std::optional<uint64_t> nan;
  std::optional<uint64_t> infinity;
};

namespace {

using enum DataType;

const std::vector<Type>& Types() {
  static const std::vector<Type> types = {
      {kFloat64, 64, -DBL_MAX, DBL_MAX, 53, -1022, 0x7FF8000000000000, 0x7FF0000000000000},
      {kFloat32, 32, -FLT_MAX, FLT_MAX, 24, -126, 0x7FC00000, 0x7F800000},
      {kFloat16, 16, -65504, 65504, 11, -14, 0x7E00, 0x7C00},
      {kBfloat16, 16, -0x1.FEp127L, 0x1.FEp127L, 8, -126, 0x7FC0, 0x7F80},
      {kFloat8E4m3fn, 8, -448, 448, 4, -6, 0x7F},
      {kFloat8E5m2, 8, -57344, 57344, 3, -14, 0x7E, 0x7C},
      {kFloat8E4m3fnuz, 8, -240, 240, 4, -7, 0x80},
      {kFloat8E5m2fnuz, 8, -57344, 57344, 3, -15, 0x80},
      {kFloat8E8m0fnu, 8, 0x1p-127L, 0x1p127L, 1, -100000, 0xFF},
      {kFloat6E2m3fn, 6, -7.5, 7.5, 4, 0},
      {kFloat6E3m2fn, 6, -28, 28, 3, -2},
      {kFloat4E2m1fn, 4, -6, 6, 2, 0},
      {kInt2, 2, -2, 1},
      {kInt4, 4, -8, 7},
      {kInt8, 8, -128, 127},
      {kInt16, 16, -32768, 32767},
      {kInt32, 32, INT32_MIN, INT32_MAX},
      {kInt64, 64, INT64_MIN, INT64_MAX},
      {kUint2, 2, 0, 3},
      {kUint4, 4, 0, 15},
      {kUint8, 8, 0, 255},
      {kUint16, 16, 0, 65535},
      {kUint32, 32, 0, UINT32_MAX},
      {kUint64, 64, 0, UINT64_MAX},
      {kBool, 8, 0, 1},
      {kFloat8E4m3, 8, -240, 240, 4, -6, 0x7C, 0x78},
      {kFloat8E3m4, 8, -15.5, 15.5, 5, -2, 0x78, 0x70},
      {kFloat8E4m3b11fnuz, 8, -30, 30, 4, -10, 0x80},
  };
  return types;
}

const Type& Find(DataType id) { return *std::ranges::find(Types(), id, &Type::id); }
uint64_t TopBit(const Type& type) { return uint64_t{1} << (type.bits - 1); }
uint64_t Mask(const Type& type) { return TopBit(type) - 1 + TopBit(type); }

long double SmallFloatValue(const Type& type, uint64_t code) {
  if (code == type.nan) return NAN;
  const uint64_t unsigned_code = code % TopBit(type);
  const uint64_t per_binade = uint64_t{1} << (type.precision - 1);
  const long double fraction = static_cast<long double>(unsigned_code % per_binade) / per_binade;
  const auto field = static_cast<int>(unsigned_code / per_binade);
  long double value = field == 0 ? std::ldexp(fraction, type.min_exponent)
                                 : std::ldexp(1 + fraction, type.min_exponent + field - 1);
  if (value > type.max) value = unsigned_code == type.infinity ? INFINITY : NAN;
  return code >= TopBit(type) ? -value : value;
}

uint64_t Flush(DataType id, Subnormals asked, Subnormals side, uint64_t code) {
  if (asked != side && asked != Subnormals::kFlush) return code;
  const Type& type = Find(id);
  const long double value = Value(id, code);
  if (type.precision < 2 || value == 0 || !(std::fabs(value) < std::ldexp(1.0L, type.min_exponent)))
    return code;
  return value < 0 && type.nan != TopBit(type) ? TopBit(type) : 0;
}

// Every finite value of a float of 16 bits or fewer, with +0 standing for both zeros.
const std::map<long double, uint64_t>& CodesByValue(DataType id) {
  static const auto tables = [] {
    std::map<DataType, std::map<long double, uint64_t>> all;
    for (const Type& type : Types()) {
      auto& table = all[type.id];
      for (uint64_t code = 0; type.precision > 0 && type.bits <= 16 && code <= Mask(type); ++code) {
        if (std::isfinite(Value(type.id, code))) table.emplace(Value(type.id, code), code);
      }
    }
    return all;
  }();
  return tables.at(id);
}

}  // namespace

std::vector<DataType> AllTypes() {
  std::vector<DataType> ids;
  for (const Type& type : Types()) ids.push_back(type.id);
  return ids;
}

int Bits(DataType type) { return Find(type).bits; }
bool IsInteger(DataType type) { return Find(type).precision == 0 && type != kBool; }

long double Value(DataType type, uint64_t code) {
  if (type == kFloat64) return std::bit_cast<double>(code);
  if (type == kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(code));
  if (type == kBool) return code != 0 ? 1 : 0;
  if (type == kFloat8E8m0fnu)
    return code == 255 ? NAN : std::ldexp(1.0L, static_cast<int>(code) - 127);
  const Type& from = Find(type);
  if (from.precision > 0) return SmallFloatValue(from, code);
  const auto value = static_cast<long double>(code);
  return value > from.max ? value - std::ldexp(1.0L, from.bits) : value;
}

std::vector<Cast> AllCasts(DataType from, DataType to) {
  std::vector<Overflow> rules = {Overflow::kSaturate, Overflow::kError};
  if (IsInteger(to)) rules.push_back(Overflow::kWrap);
  if (Find(to).nan) rules.push_back(Overflow::kNonfinite);
  std::vector<Cast> casts;
  for (int number = 1; number <= 13; ++number) {
    const auto mode = static_cast<Rounding>(number);
    if (mode == Rounding::kAddHalfFloor && (from != kFloat32 || !IsInteger(to))) continue;
    for (const Overflow rule : rules) {
      Cast& cast = casts.emplace_back(from, to, Modes{mode, rule});
      if (mode != Rounding::kStochastic) continue;
      cast.seed = 0x243F6A8885A308D3;
      cast.first_index = (int64_t{1} << 34) - 100;  // The counter soon carries into its next word.
    }
  }
  using enum Subnormals;
  for (const auto& [mode, subnormals] : {std::pair(Rounding::kCeil, kFlushInputs),
                                         {Rounding::kHalfEven, kFlushOutputs},
                                         {Rounding::kAwayFromZero, kFlush}}) {
    casts.push_back({from, to, {mode, Overflow::kSaturate, subnormals}});
  }
  return casts;
}

uint64_t InputOf(const Cast& cast, uint64_t code) {
  return Flush(cast.from, cast.modes.subnormals, Subnormals::kFlushInputs, code);
}

uint32_t RandomWord(const Cast& cast, size_t offset) {
  if (cast.modes.rounding != Rounding::kStochastic) return 0;
  const uint64_t index = cast.first_index + offset;
  const internal::FourWords counter = {
      {static_cast<uint32_t>(index / 4), static_cast<uint32_t>(index / 4 >> 32U), 0, 0}};
  return internal::Philox(counter, cast.seed).words[index % 4];
}

std::vector<uint8_t> Pack(DataType type, const std::vector<uint64_t>& codes) {
  const size_t bits = Bits(type);
  const size_t step = bits < 8 ? 1 : 8;
  std::vector<uint8_t> bytes((codes.size() * bits + 7) / 8);
  size_t place = 0;
  for (const uint64_t code : codes) {
    for (size_t bit = 0; bit < bits; bit += step, place += step) {
      bytes[place / 8] |= ((code >> bit) % (1U << step)) << (place % 8);
    }
  }
  return bytes;
}

std::vector<uint64_t> Unpack(DataType type, const std::vector<uint8_t>& bytes, size_t count) {
  const size_t bits = Bits(type);
  std::vector<uint64_t> codes(count);
  for (size_t place = 0; place < count * bits; ++place) {
    codes[place / bits] |= uint64_t{(bytes.at(place / 8) >> (place % 8)) & 1U} << (place % bits);
  }
  return codes;
}

Rounder::Rounder(DataType to) : to_(Find(to)), codes_(CodesByValue(to)) {
  mpfr_inits2(128, scaled_, steps_, scratch_, nullptr);
  mpz_init(integer_);
}

Rounder::~Rounder() {
  mpfr_clears(scaled_, steps_, scratch_, nullptr);
  mpz_clear(integer_);
}

void Rounder::Set(long double value) {
  value_ = value;
  if (!std::isfinite(value) || to_.id == kBool) return;
  // Near this value, the target's values are the whole multiples of 2^step_exponent.
  long step_exponent = 0;
  if (to_.precision > 0 && value != 0) {
    step_exponent = std::max(std::ilogb(value), to_.min_exponent) - (to_.precision - 1);
  }
  mpfr_set_ld(scaled_, value, MPFR_RNDN);
  mpfr_div_2si(scaled_, scaled_, step_exponent, MPFR_RNDN);

  mpfr_frac(scratch_, scaled_, MPFR_RNDN);
  mpfr_abs(scratch_, scratch_, MPFR_RNDN);
  mpfr_mul_2si(scratch_, scratch_, 32, MPFR_RNDN);
  fraction_ = mpfr_get_ui(scratch_, MPFR_RNDD);

  mpfr_floor(steps_, scaled_);
  mpfr_add_d(scratch_, steps_, 0.5, MPFR_RNDN);
  versus_midpoint_ = mpfr_cmp(scaled_, scratch_);
  mpfr_div_2si(scratch_, steps_, 1, MPFR_RNDN);
  lower_is_even_ = mpfr_integer_p(scratch_) != 0;
  lower_ = Place(steps_, step_exponent);
  mpfr_ceil(steps_, scaled_);
  upper_ = Place(steps_, step_exponent);
}

Rounder::Neighbour Rounder::Place(mpfr_t steps, long step_exponent) {
  mpfr_mul_2si(scratch_, steps, step_exponent, MPFR_RNDN);
  const long double value = mpfr_get_ld(scratch_, MPFR_RNDN);
  const bool in_range = value >= to_.min && value <= to_.max;
  if (to_.precision > 0) return {in_range, in_range ? CodeOf(value) : 0};
  mpfr_get_z(integer_, scratch_, MPFR_RNDN);
  mpz_fdiv_r_2exp(integer_, integer_, to_.bits);
  return {in_range, mpz_get_ui(integer_)};
}

uint64_t Rounder::CodeOf(long double value) const {
  if (to_.id == kFloat64) return std::bit_cast<uint64_t>(static_cast<double>(value));
  if (to_.id == kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (to_.precision == 0) {
    return value < 0 ? static_cast<int64_t>(value) & Mask(to_) : static_cast<uint64_t>(value);
  }
  const bool negative_zero = value == 0 && std::signbit(value) && to_.nan != TopBit(to_);
  return negative_zero ? TopBit(to_) : codes_.at(value);
}

bool Rounder::TakesUpper(Rounding rounding, uint32_t random) const {
  using enum Rounding;
  const bool negative = value_ < 0;
  if (rounding == kFloor || rounding == kAddHalfFloor) return false;
  if (rounding == kCeil) return true;
  if (rounding == kTowardZero) return negative;
  if (rounding == kAwayFromZero) return !negative;
  if (rounding == kOdd) return lower_is_even_;
  if (rounding == kStochastic) return (fraction_ + random >= uint64_t{1} << 32) != negative;
  if (versus_midpoint_ != 0) return versus_midpoint_ > 0;
  if (rounding == kHalfEven) return !lower_is_even_;
  if (rounding == kHalfOdd) return lower_is_even_;
  if (rounding == kHalfAway) return !negative;
  if (rounding == kHalfTowardZero) return negative;
  return rounding == kHalfUp;
}

Expected Rounder::OutOfRange(uint64_t wrapped, Rounding rounding, Overflow overflow) const {
  const bool below = value_ < to_.min;
  const Expected saturated{.code = CodeOf(below ? to_.min : to_.max), .overflow = true};
  if (overflow == Overflow::kWrap) return {.code = wrapped, .overflow = true};
  if (overflow == Overflow::kSaturate) return saturated;
  if (overflow == Overflow::kError && !to_.infinity) return saturated;
  const bool inward = rounding == Rounding::kTowardZero || rounding == Rounding::kOdd ||
                      rounding == (below ? Rounding::kCeil : Rounding::kFloor);
  if (inward && std::isfinite(value_) && to_.id != kFloat8E8m0fnu) return saturated;
  if (!to_.infinity) return {.code = to_.nan.value_or(0), .overflow = true};
  return {.code = *to_.infinity + (below ? TopBit(to_) : 0), .overflow = std::isfinite(value_)};
}

Expected Rounder::Get(Rounding rounding, Overflow overflow, uint32_t random) const {
  if (to_.id == kBool) return {.code = value_ != 0 ? 1U : 0U, .nan = std::isnan(value_)};
  if (std::isnan(value_)) return {.code = to_.nan.value_or(0), .nan = true};
  if (std::isinf(value_)) return OutOfRange(0, rounding, overflow);
  const Neighbour& chosen = TakesUpper(rounding, random) ? upper_ : lower_;
  return chosen.in_range ? Expected{.code = chosen.code}
                         : OutOfRange(chosen.code, rounding, overflow);
}

Expected Rounder::Get(const Cast& cast, size_t offset) const {
  Expected expected = Get(cast.modes.rounding, cast.modes.overflow, RandomWord(cast, offset));
  expected.code = Flush(cast.to, cast.modes.subnormals, Subnormals::kFlushOutputs, expected.code);
  return expected;
}

std::vector<Result> Convert(const std::vector<Cast>& casts, const std::vector<uint64_t>& codes) {
  const DataType from = casts.front().from;
  const DataType to = casts.front().to;
  Rounder plain(to);
  Rounder half_added(to);
  Rounder flushed(to);
  std::vector<Result> results(casts.size());
  std::vector<std::vector<uint64_t>> outputs(casts.size());
  for (const uint64_t code : codes) {
    const long double value = Value(from, code);
    plain.Set(value);
    if (from == kFloat32) half_added.Set(static_cast<float>(value) + 0.5F);
    for (size_t i = 0; i < casts.size(); ++i) {
      const uint64_t input = InputOf(casts[i], code);
      if (input != code) flushed.Set(Value(from, input));
      const bool adds_half = casts[i].modes.rounding == Rounding::kAddHalfFloor;
      const Rounder& rounder = adds_half ? half_added : input != code ? flushed : plain;
      const Expected expected = rounder.Get(casts[i], outputs[i].size());
      outputs[i].push_back(expected.code);
      results[i].counts += {.overflow = expected.overflow ? 1U : 0U, .nan = expected.nan ? 1U : 0U};
    }
  }
  for (size_t i = 0; i < casts.size(); ++i) results[i].bytes = Pack(to, outputs[i]);
  return results;
}

}  // namespace narrowcast::oracle
