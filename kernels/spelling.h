// Suggests the name that someone meant to type.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace narrowcast {

// The end of a refusal: "; did you mean 'nvfp4'?", or empty if none of `names` is close enough for
// `typed` to be a slip or a shortening of it. Case, '-' and '_' do not count.
std::string DidYouMean(std::string_view typed, std::span<const std::string_view> names);

}  // namespace narrowcast
