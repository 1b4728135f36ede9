#include "narrowcast/tests/support/samples.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>

#include "narrowcast/kernels/hot_pairs.h"
#include "narrowcast/kernels/names.h"

namespace narrowcast {

void PrintTo(const Cast& cast, std::ostream* out) {
  *out << Name(cast.from) << " to " << Name(cast.to) << ", " << Name(cast.modes.rounding) << ", "
       << Name(cast.modes.overflow) << ", " << Name(cast.modes.subnormals) << ", from "
       << cast.first_index;
}

void PrintTo(const Counts& counts, std::ostream* out) {
  *out << counts.overflow << " overflows, " << counts.nan << " NaNs";
}

namespace test {
namespace {

constexpr size_t kGuardBytes = 64;
constexpr uint8_t kPoison = 0xA5;

uint64_t Mask(DataType type) { return ~uint64_t{0} >> (64 - oracle::Bits(type)); }

std::vector<long double> Landmarks(DataType to, size_t samples) {
  std::vector<long double> values = {0, INFINITY, NAN, 0.5, 8388609};
  for (int exponent = -1075; exponent <= 1024; ++exponent) {
    if (std::abs(exponent) < 155 || std::abs(exponent) > 1020)
      values.push_back(std::ldexp(1.0L, exponent));
  }
  std::vector<uint64_t> codes = RandomCodes(to, samples, 1);
  const uint64_t top = Mask(to) / 2 + 1;
  for (uint64_t i = 0; i < 256; ++i) codes.insert(codes.end(), {i, top + i, top - i, ~i});
  for (const int mantissa_bits : {7, 10, 23, 52}) {  // The last finite code of each IEEE format.
    codes.push_back(top - (uint64_t{1} << mantissa_bits) - 1);
  }
  for (const uint64_t code : codes) {
    const long double value = oracle::Value(to, code & Mask(to));
    const long double step = value - oracle::Value(to, (code - 1) & Mask(to));
    values.insert(values.end(), {value, value - step / 2, value + step / 2, value + 0.5L});
  }
  return values;
}

}  // namespace

bool Exhaustive() { return std::getenv("NARROWCAST_EXHAUSTIVE") != nullptr; }

std::vector<uint64_t> RandomCodes(DataType type, size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> codes(count);
  for (uint64_t& code : codes) {
    code = random();
    const double moderate = std::ldexp(static_cast<double>(static_cast<int32_t>(code)) / 0x1p31,
                                       static_cast<int>(random() % 30) - 10);
    if (random() % 4 != 0) {
      if (type == DataType::kFloat64) code = std::bit_cast<uint64_t>(moderate);
      if (type == DataType::kFloat32) code = std::bit_cast<uint32_t>(static_cast<float>(moderate));
      if (oracle::IsInteger(type)) code = static_cast<int64_t>(code) >> (random() % 64);
    }
    code &= Mask(type);
  }
  return codes;
}

std::vector<uint64_t> TestCodes(DataType from, DataType to) {
  if (oracle::Bits(from) <= 16) {
    // The short ones repeat, to fill whole vectors.
    std::vector<uint64_t> codes(std::max<uint64_t>(Mask(from) + 1, 259));
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = i & Mask(from);
    return codes;
  }
  const size_t samples = Exhaustive() ? 2000 : 200;
  std::vector<uint64_t> codes = RandomCodes(from, 20 * samples, 2);
  oracle::Rounder nearest(from);
  for (const long double landmark : Landmarks(to, samples)) {
    for (const long double value : {landmark, -landmark}) {
      nearest.Set(value);
      const uint64_t code = nearest.Get(Rounding::kHalfEven, Overflow::kError).code;
      for (const uint64_t near : {code - 1, code, code + 1}) codes.push_back(near & Mask(from));
    }
  }
  std::ranges::sort(codes);
  codes.erase(std::ranges::unique(codes).begin(), codes.end());
  std::ranges::shuffle(codes, std::mt19937_64(3));
  return codes;
}

std::vector<std::vector<Cast>> TunedCasts() {
  std::vector<std::vector<Cast>> pairs;
  for (const DataType from : oracle::AllTypes()) {
    for (const DataType to : oracle::AllTypes()) {
      std::vector<Cast> casts = oracle::AllCasts(from, to);
      std::erase_if(casts, [](const Cast& cast) { return !internal::IsTuned(cast); });
      if (!casts.empty()) pairs.push_back(casts);
    }
  }
  return pairs;
}

testing::AssertionResult SameResult(const Cast& cast, const std::vector<uint64_t>& codes,
                                    const oracle::Result& expected, const oracle::Result& actual) {
  if (expected.bytes == actual.bytes && expected.counts == actual.counts) {
    return testing::AssertionSuccess();
  }
  testing::AssertionResult failure = testing::AssertionFailure();
  failure << testing::PrintToString(cast) << ", " << codes.size() << " elements: ";
  const auto wanted = oracle::Unpack(cast.to, expected.bytes, codes.size());
  const auto got = oracle::Unpack(cast.to, actual.bytes, codes.size());
  const size_t i = std::ranges::mismatch(wanted, got).in1 - wanted.begin();
  if (i < codes.size()) {
    return failure << "element " << i << ", code " << codes[i] << " = "
                   << oracle::Value(cast.from, codes[i]) << ", gave code " << got[i] << ", not "
                   << wanted[i];
  }
  if (expected.bytes != actual.bytes) return failure << "the padding is not zero";
  return failure << testing::PrintToString(actual.counts) << ", not "
                 << testing::PrintToString(expected.counts);
}

void ExpectMatchesOracle(const std::vector<Cast>& casts, const std::vector<uint64_t>& codes,
                         const Converter& convert, int offset) {
  Bytes input = oracle::Pack(casts.front().from, codes);
  // Padding in an input must be ignored.
  const size_t used_bits = codes.size() * oracle::Bits(casts.front().from) % 8;
  if (used_bits != 0) input.back() |= 0xFFU << used_bits;
  const std::vector<oracle::Result> expected = oracle::Convert(casts, codes);
  for (size_t i = 0; i < casts.size(); ++i) {
    ASSERT_TRUE(SameResult(casts[i], codes, expected[i],
                           convert(casts[i], input, std::ssize(codes), offset)));
  }
}

GuardedBuffer::GuardedBuffer(size_t size, int offset)
    : start_(kGuardBytes + offset), whole_(start_ + size + kGuardBytes, kPoison) {}

Bytes GuardedBuffer::Take() const {
  const auto first = whole_.begin() + static_cast<int64_t>(start_);
  const auto last = whole_.end() - kGuardBytes;
  EXPECT_EQ(Bytes(whole_.begin(), first), Bytes(start_, kPoison)) << "wrote before the output";
  EXPECT_EQ(Bytes(last, whole_.end()), Bytes(kGuardBytes, kPoison)) << "wrote past the output";
  return {first, last};
}

}  // namespace test
}  // namespace narrowcast
