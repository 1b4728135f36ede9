// Seeded test inputs, and checks of a converter against the oracle.
#pragma once

#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "narrowcast/kernels/cast.h"
#include "narrowcast/tests/support/oracle.h"

namespace narrowcast {

void PrintTo(const Cast& cast, std::ostream* out);
void PrintTo(const Counts& counts, std::ostream* out);

namespace test {

using Bytes = std::vector<uint8_t>;

// Whether NARROWCAST_EXHAUSTIVE asks for the long tests.
bool Exhaustive();

// Every code of a source of 16 bits or fewer. For a wider one: the target's values and ties, the
// ends of every binade and range, the codes around each of those, and a random sample.
std::vector<uint64_t> TestCodes(DataType from, DataType to);

// Random codes; for a wide float, mostly of a size that the narrow targets can tell apart.
std::vector<uint64_t> RandomCodes(DataType type, size_t count, uint64_t seed);

// Every resolved cast that has a tuned kernel, grouped by pair.
std::vector<std::vector<Cast>> TunedCasts();

// On a mismatch, names the first wrong element.
testing::AssertionResult SameResult(const Cast& cast, const std::vector<uint64_t>& codes,
                                    const oracle::Result& expected, const oracle::Result& actual);

// `offset` asks for buffers that start so many bytes past an aligned address.
using Converter =
    std::function<oracle::Result(const Cast& cast, const Bytes& input, int64_t count, int offset)>;

// `casts` share a pair.
void ExpectMatchesOracle(const std::vector<Cast>& casts, const std::vector<uint64_t>& codes,
                         const Converter& convert, int offset = 0);

// An output buffer with known bytes in and around it.
class GuardedBuffer {
 public:
  GuardedBuffer(size_t size, int offset);
  Bytes& whole() { return whole_; }
  size_t start() const { return start_; }
  // The buffer proper. Fails the test if anything around it was written.
  Bytes Take() const;

 private:
  size_t start_;
  Bytes whole_;
};

}  // namespace test
}  // namespace narrowcast
