// gMock matchers for absl::Status and absl::StatusOr. Packaged Abseil leaves its own out.
#pragma once

#include "absl/status/statusor.h"
#include "gmock/gmock.h"

namespace narrowcast::test {

inline constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P(IsOkAndHolds, value, "") { return arg.ok() && *arg == value; }

MATCHER_P2(FailsWith, code, text, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).code() == code && StatusOf(arg).message().find(text) != std::string::npos;
}

}  // namespace narrowcast::test
