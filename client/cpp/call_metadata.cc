#include "narrowcast/client/cpp/call_metadata.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/request_id.h"

namespace narrowcast::internal {
namespace {

// The value may be a secret, so no error shows it.
absl::Status CheckEntry(std::string_view name, std::string_view value) {
  constexpr auto kGrpcsOwn =
      std::to_array<std::string_view>({"content-type", "host", "te", "user-agent"});
  const auto refuse = [&](std::string_view reason) {
    return Invalid("metadata '", absl::CHexEscape(name), "' ", reason);
  };
  const auto in_name = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  if (name.empty() || !std::ranges::all_of(name, in_name)) {
    return refuse("needs a name of letters, digits, '-', '_' and '.'");
  }
  if (name.starts_with("grpc-") || std::ranges::count(kGrpcsOwn, name) > 0) {
    return refuse("is set by gRPC itself");
  }
  if (name.ends_with("-bin") || std::ranges::all_of(value, absl::ascii_isprint)) {
    return absl::OkStatus();
  }
  return refuse("has a value that is not printable ASCII; for bytes, end the name with -bin");
}

}  // namespace

absl::StatusOr<CallMetadata> MergeMetadata(const Metadata& of_client, const CallOptions& call) {
  Metadata given = of_client;
  std::erase_if(given, [&](const auto& entry) {
    return std::ranges::any_of(call.metadata, [&](const auto& replacement) {
      return absl::EqualsIgnoreCase(entry.first, replacement.first);
    });
  });
  given.insert(given.end(), call.metadata.begin(), call.metadata.end());
  if (!call.request_id.empty()) given.emplace_back(wire::kRequestIdKey, call.request_id);

  CallMetadata merged;
  for (auto& [name, value] : given) {
    absl::AsciiStrToLower(&name);
    if (name != wire::kRequestIdKey) {
      ABSL_RETURN_IF_ERROR(CheckEntry(name, value));
      merged.entries.emplace_back(std::move(name), std::move(value));
    } else if (wire::IsRequestId(value)) {
      merged.request_id = std::move(value);
    } else {
      return Invalid("a request id must be 1 to ", wire::kMostRequestIdBytes,
                     " characters of printable ASCII");
    }
  }
  if (merged.request_id.empty()) merged.request_id = wire::NewRequestId();
  return merged;
}

}  // namespace narrowcast::internal
