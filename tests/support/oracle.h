// An independent statement of docs/numerics.md in MPFR. It shares the library's enums, and its
// Philox, which is tested against the published vectors. It has its own format table, and rounds by
// choosing between a value's two neighbours.
#pragma once

#include <mpfr.h>

#include <cstdint>
#include <map>
#include <vector>

#include "narrowcast/kernels/cast.h"

namespace narrowcast::oracle {

struct Type;

std::vector<DataType> AllTypes();
int Bits(DataType type);
bool IsInteger(DataType type);
// long double holds every value of every format.
long double Value(DataType type, uint64_t code);
// Every mode and rule that has a meaning for the pair, and then a few that flush subnormals.
std::vector<Cast> AllCasts(DataType from, DataType to);
// The code, flushed if the cast says so.
uint64_t InputOf(const Cast& cast, uint64_t code);
// Of the cast's element `offset`.
uint32_t RandomWord(const Cast& cast, size_t offset);

std::vector<uint8_t> Pack(DataType type, const std::vector<uint64_t>& codes);
std::vector<uint64_t> Unpack(DataType type, const std::vector<uint8_t>& bytes, size_t count);

struct Expected {
  uint64_t code = 0;
  bool overflow = false;
  bool nan = false;
};

// Answers for one value at a time, under any mode and rule.
class Rounder {
 public:
  explicit Rounder(DataType to);
  ~Rounder();
  Rounder(const Rounder&) = delete;
  Rounder& operator=(const Rounder&) = delete;

  void Set(long double value);
  Expected Get(Rounding rounding, Overflow overflow, uint32_t random = 0) const;
  // For the cast's element `offset`.
  Expected Get(const Cast& cast, size_t offset) const;

 private:
  struct Neighbour {
    bool in_range = false;
    uint64_t code = 0;  // For an integer out of range, its low bits.
  };

  Neighbour Place(mpfr_t steps, long step_exponent);
  bool TakesUpper(Rounding rounding, uint32_t random) const;
  Expected OutOfRange(uint64_t wrapped, Rounding rounding, Overflow overflow) const;
  uint64_t CodeOf(long double value) const;

  const Type& to_;
  const std::map<long double, uint64_t>& codes_;
  mpfr_t scaled_, steps_, scratch_;
  mpz_t integer_;

  long double value_ = 0;
  Neighbour lower_, upper_;
  int versus_midpoint_ = 0;
  uint64_t fraction_ = 0;  // How far the magnitude lies past its lower neighbour, in 2^-32 gaps.
  bool lower_is_even_ = false;
};

struct Result {
  std::vector<uint8_t> bytes;
  Counts counts;
};

// One result for each of `casts`, which share a pair and are resolved.
std::vector<Result> Convert(const std::vector<Cast>& casts, const std::vector<uint64_t>& codes);

}  // namespace narrowcast::oracle
