// The release. CMake reads it from here.
#pragma once

#include <string_view>

namespace narrowcast {

inline constexpr std::string_view kVersion = "0.2.0";

}  // namespace narrowcast
