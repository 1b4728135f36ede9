// The record of which steps an interrupted run had done, as lines of text.
//
// An entry is only a claim. It carries a digest of itself and of the bytes that its step wrote, so
// a later run trusts it only after it has read those bytes back and got the same digest.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "narrowcast/checkpoint/plan/plan.h"
#include "narrowcast/checkpoint/run/piece_buffer.h"

namespace narrowcast::checkpoint {

struct JournalEntry {
  QuantizationError error;
  uint64_t digest = 0;
};
using JournalEntries = std::map<int64_t, JournalEntry>;  // By the step's place in its plan.

// Reads the step's outputs back.
absl::StatusOr<uint64_t> DigestOf(const Step& step, const QuantizationError& error,
                                  TensorReader& outputs, PieceBuffer& buffer);

std::string FormatEntries(const JournalEntries& entries);
// It passes over any line that is not an entry. A step's last entry counts.
JournalEntries ParseEntries(std::string_view text);

}  // namespace narrowcast::checkpoint
