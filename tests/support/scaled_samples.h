// Seeded scaled casts, and checks of their results against the oracle.
#pragma once

#include <string>

#include "gtest/gtest.h"
#include "narrowcast/tests/support/scaled_oracle.h"

namespace narrowcast::test {

// Any types, rule, modes and shape, with blocks that are zero, subnormal, huge, infinite or NaN
// and quotients at ties. Odd seeds keep to the types and shapes that have tuned kernels.
oracle::ScaledCase RandomScaledCase(uint64_t seed, int64_t most_elements);

std::string Describe(const oracle::ScaledCase& problem);

// The library's description of the case.
ScaledCast ToScaledCast(const oracle::ScaledCase& problem);

// The given scales, and room for those that the rule computes.
oracle::ScaleValues ScaleStorage(const oracle::ScaledCase& problem);
Scales PointersTo(oracle::ScaleValues& values);

// Compares all but the error.
testing::AssertionResult SameScaledResult(const oracle::ScaledCase& problem,
                                          const oracle::ScaledResult& expected,
                                          const oracle::ScaledResult& actual);

}  // namespace narrowcast::test
