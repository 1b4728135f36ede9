// A client keeps its region's file, so that it can share the same memory with a server that has
// restarted. It gives the file this suffix, and locks it with flock before it gives it a size. The
// server removes such a file once the lock has gone, so a client that is killed leaks no memory.
#pragma once

#include <string_view>

namespace narrowcast::wire {

inline constexpr std::string_view kLockedFileSuffix = ".narrowcast-locked";

}  // namespace narrowcast::wire
