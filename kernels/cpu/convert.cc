#include "narrowcast/kernels/cpu/convert.h"

#include <algorithm>

#include "narrowcast/kernels/checks/resolve.h"
#include "narrowcast/kernels/cpu/float_environment.h"
#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/rules/cast_rule.h"
#include "narrowcast/kernels/rules/random_words.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::cpu {
namespace internal {

using narrowcast::internal::CastRule;
using narrowcast::internal::kQuad;
using narrowcast::internal::LoadCode;
using narrowcast::internal::RandomWords;
using narrowcast::internal::StoreQuad;
using narrowcast::internal::Tally;

Counts ConvertGeneral(const Cast& cast, const uint8_t* input, uint8_t* output, int64_t count) {
  const DefaultFloatEnvironment environment;
  // Copies, so that the compiler knows that no store to `output` changes them.
  const Format from = FormatOf(cast.from);
  const Format to = FormatOf(cast.to);
  const CastRule rule(from, to, cast.modes);
  RandomWords random(cast);
  Counts counts;
  for (int64_t first = 0; first < count; first += kQuad) {
    Tally tally;
    StoreQuad(
        output, to.bits, first, static_cast<int>(std::min<int64_t>(kQuad, count - first)),
        [&](int64_t i) { return rule.Apply(LoadCode(input, from.bits, i), tally, random[i]); });
    counts += tally.ToCounts();
  }
  return counts;
}

absl::Status RangeError(const Cast& cast, const uint8_t* input, int64_t index,
                        std::string_view condition) {
  return absl::OutOfRangeError(absl::StrCat("input element ", cast.first_index + index, " is ",
                                            ElementToString(cast.from, input, index), ", which ",
                                            Name(cast.to), " cannot hold", condition,
                                            "; use overflow saturate to accept it"));
}

absl::Status FindRangeError(const Cast& cast, const uint8_t* input, int64_t count) {
  const DefaultFloatEnvironment environment;
  const CastRule rule(FormatOf(cast.from), FormatOf(cast.to), cast.modes);
  RandomWords random(cast);
  for (int64_t i = 0; i < count; ++i) {
    Tally tally;
    rule.Apply(LoadCode(input, rule.from().bits, i), tally, random[i]);
    if (BreaksErrorRule(cast, tally.ToCounts())) {
      return RangeError(cast, input, i);
    }
  }
  return absl::OkStatus();
}

}  // namespace internal

absl::StatusOr<Counts> Convert(const Cast& cast, const void* input, void* output, int64_t count) {
  ABSL_ASSIGN_OR_RETURN(const Cast resolved, Resolve(cast));
  if (count < 0) return Invalid("count ", count, " is negative");
  const auto* bytes = static_cast<const uint8_t*>(input);
  const Counts counts =
      internal::KernelFor(resolved)(resolved, bytes, static_cast<uint8_t*>(output), count);
  if (BreaksErrorRule(resolved, counts)) return internal::FindRangeError(resolved, bytes, count);
  return counts;
}

}  // namespace narrowcast::cpu
