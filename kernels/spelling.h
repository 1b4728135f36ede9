// Finds the name that someone typed, or suggests the one that they meant.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "narrowcast/kernels/status.h"

namespace narrowcast {

// The end of a refusal: "; did you mean 'nvfp4'?", or empty if none of `names` is close enough for
// `typed` to be a slip or a shortening of it. Case, '-' and '_' do not count.
std::string DidYouMean(std::string_view typed, std::span<const std::string_view> names);

// The place of `typed` among `names`, in any case and with '_' for '-'. An error calls it `noun`.
absl::StatusOr<size_t> FindChoice(std::string_view noun, std::string_view typed,
                                  absl::Span<const std::string_view> names);

// For an enum that numbers `names` from 0.
template <typename Enum>
absl::StatusOr<Enum> ParseChoice(std::string_view noun, std::string_view typed,
                                 absl::Span<const std::string_view> names) {
  ABSL_ASSIGN_OR_RETURN(const size_t place, FindChoice(noun, typed, names));
  return static_cast<Enum>(place);
}

}  // namespace narrowcast
