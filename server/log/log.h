// The server's log: one line for each event, as text or JSON, on standard error. Thread-safe.
//
// Logging never blocks its caller. A thread of its own writes the lines, and each kind of line is
// limited in rate, so that a flood of one kind hides no other. Whatever a line holds is escaped to
// printable ASCII, so a client's text cannot forge a line or drive a terminal. Abseil's LOG, and so
// gRPC's own messages, go the same way.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/time/time.h"

namespace narrowcast::server {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
enum class LogFormat : uint8_t { kText, kJson };

inline constexpr auto kLogLevelNames =
    std::to_array<std::string_view>({"debug", "info", "warning", "error"});

using LogFields =
    std::vector<std::pair<std::string_view, std::variant<std::string, int64_t, double>>>;

// For a field, to the microsecond.
inline double Milliseconds(absl::Duration time) {
  return static_cast<double>(absl::ToInt64Microseconds(time)) / 1000;
}

// Call it once. Until then, Log does nothing.
void StartLogging(LogLevel least, LogFormat format);
// Waits, for up to a second, until the lines so far have been written.
void FlushLog();

bool IsLogged(LogLevel level);
// `event` names the kind of line, so it must be a constant.
void Log(LogLevel level, std::string_view event, const LogFields& fields);

// The lines that were over the rate limit, or that standard error had no room for.
int64_t DroppedLogLines();

}  // namespace narrowcast::server
