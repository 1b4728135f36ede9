// The number formats. Everything the library knows about a format is its row in kFormats.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace narrowcast {

// The values are those of narrowcast.v1.DataType.
enum class DataType : uint8_t {
  kFloat64 = 1,
  kFloat32,
  kFloat16,
  kBfloat16,
  kFloat8E4m3fn,
  kFloat8E5m2,
  kFloat8E4m3fnuz,
  kFloat8E5m2fnuz,
  kFloat8E8m0fnu,
  kFloat6E2m3fn,
  kFloat6E3m2fn,
  kFloat4E2m1fn,
  kInt2,
  kInt4,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint2,
  kUint4,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kBool,
  kFloat8E4m3,
  kFloat8E3m4,
  kFloat8E4m3b11fnuz,
};

enum class FormatKind : uint8_t {
  kFloat,
  kPowerOfTwo,  // An exponent alone: no sign, no zero, no mantissa.
  kInteger,
  kBool,
};

// How a format lays a value out in bits. A "code" is those bits, in the low end of a uint64_t.
struct Format {
  DataType type{};
  FormatKind kind{};
  bool has_infinity = false;  // If so, its code is max_code + 1.
  bool has_negative_zero = false;
  int bits = 0;
  int mantissa_bits = 0;
  int bias = 0;
  uint64_t sign_bit = 0;  // 0 if unsigned.
  uint64_t max_code = 0;  // The largest finite value.
  uint64_t nan_code = 0;  // The one NaN that is ever written; 0 if the format has none.
  std::string_view name;

  constexpr bool has_nan() const { return nan_code != 0; }
  constexpr bool is_integer() const { return kind == FormatKind::kInteger; }
  constexpr bool is_float() const {
    return kind == FormatKind::kFloat || kind == FormatKind::kPowerOfTwo;
  }
  // The exponent of the largest finite value of a float.
  constexpr int max_exponent() const { return static_cast<int>(max_code >> mantissa_bits) - bias; }
};

namespace internal {

enum class Specials : uint8_t {
  kIeee,          // The top exponent holds the infinities and NaNs.
  kNanAtTop,      // Only the all-ones magnitude is NaN.
  kNanAtNegZero,  // The code of -0 is the only NaN.
  kNone,
};

constexpr Format Float(DataType type, std::string_view name, int exponent_bits, int mantissa_bits,
                       int bias, Specials specials) {
  const uint64_t sign = uint64_t{1} << (exponent_bits + mantissa_bits);
  const uint64_t binade = uint64_t{1} << mantissa_bits;
  Format format{.type = type,
                .kind = FormatKind::kFloat,
                .has_infinity = specials == Specials::kIeee,
                .has_negative_zero = specials != Specials::kNanAtNegZero,
                .bits = 1 + exponent_bits + mantissa_bits,
                .mantissa_bits = mantissa_bits,
                .bias = bias,
                .sign_bit = sign,
                .max_code = sign - 1,
                .name = name};
  if (specials == Specials::kIeee) {
    format.max_code = sign - binade - 1;
    format.nan_code = sign - binade / 2;
  } else if (specials == Specials::kNanAtTop) {
    format.max_code = sign - 2;
    format.nan_code = sign - 1;
  } else if (specials == Specials::kNanAtNegZero) {
    format.nan_code = sign;
  }
  return format;
}

constexpr Format Signed(DataType type, std::string_view name, int bits) {
  const uint64_t sign = uint64_t{1} << (bits - 1);
  return {.type = type,
          .kind = FormatKind::kInteger,
          .bits = bits,
          .sign_bit = sign,
          .max_code = sign - 1,
          .name = name};
}

constexpr Format Unsigned(DataType type, std::string_view name, int bits) {
  return {.type = type,
          .kind = FormatKind::kInteger,
          .bits = bits,
          .max_code = ~uint64_t{0} >> (64 - bits),
          .name = name};
}

constexpr auto MakeFormats() {
  using enum DataType;
  using enum Specials;
  // clang-format off
  return std::array{
      //                                   exponent, mantissa, bias
      Float(kFloat64,        "float64",         11, 52, 1023, kIeee),
      Float(kFloat32,        "float32",          8, 23,  127, kIeee),
      Float(kFloat16,        "float16",          5, 10,   15, kIeee),
      Float(kBfloat16,       "bfloat16",         8,  7,  127, kIeee),
      Float(kFloat8E4m3fn,   "float8_e4m3fn",    4,  3,    7, kNanAtTop),
      Float(kFloat8E5m2,     "float8_e5m2",      5,  2,   15, kIeee),
      Float(kFloat8E4m3fnuz, "float8_e4m3fnuz",  4,  3,    8, kNanAtNegZero),
      Float(kFloat8E5m2fnuz, "float8_e5m2fnuz",  5,  2,   16, kNanAtNegZero),
      Format{.type = kFloat8E8m0fnu, .kind = FormatKind::kPowerOfTwo, .bits = 8, .bias = 127,
             .max_code = 0xFE, .nan_code = 0xFF, .name = "float8_e8m0fnu"},
      Float(kFloat6E2m3fn,   "float6_e2m3fn",    2,  3,    1, kNone),
      Float(kFloat6E3m2fn,   "float6_e3m2fn",    3,  2,    3, kNone),
      Float(kFloat4E2m1fn,   "float4_e2m1fn",    2,  1,    1, kNone),
      Signed(kInt2,  "int2",   2),
      Signed(kInt4,  "int4",   4),
      Signed(kInt8,  "int8",   8),
      Signed(kInt16, "int16", 16),
      Signed(kInt32, "int32", 32),
      Signed(kInt64, "int64", 64),
      Unsigned(kUint2,  "uint2",   2),
      Unsigned(kUint4,  "uint4",   4),
      Unsigned(kUint8,  "uint8",   8),
      Unsigned(kUint16, "uint16", 16),
      Unsigned(kUint32, "uint32", 32),
      Unsigned(kUint64, "uint64", 64),
      Format{.type = kBool, .kind = FormatKind::kBool, .bits = 8, .max_code = 1, .name = "bool"},
      Float(kFloat8E4m3,        "float8_e4m3",        4, 3,  7, kIeee),
      Float(kFloat8E3m4,        "float8_e3m4",        3, 4,  3, kIeee),
      Float(kFloat8E4m3b11fnuz, "float8_e4m3b11fnuz", 4, 3, 11, kNanAtNegZero),
  };
  // clang-format on
}

}  // namespace internal

// In the order of DataType.
inline constexpr auto kFormats = internal::MakeFormats();

constexpr size_t IndexOf(DataType type) { return static_cast<size_t>(type) - 1; }
constexpr bool IsValid(DataType type) { return IndexOf(type) < kFormats.size(); }
constexpr const Format& FormatOf(DataType type) { return kFormats[IndexOf(type)]; }

// The bytes that `count` packed elements of `bits` bits take.
constexpr int64_t PackedBytes(int bits, int64_t count) {
  return count / 8 * bits + (count % 8 * bits + 7) / 8;
}
constexpr int64_t ByteSize(DataType type, int64_t count) {
  return PackedBytes(FormatOf(type).bits, count);
}

}  // namespace narrowcast
