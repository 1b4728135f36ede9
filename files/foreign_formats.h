// Well-known formats that are not read or written, so that none is taken for raw bytes or text.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace narrowcast::files {

// `what` is such as "a Parquet file".
absl::Status RefuseFormat(std::string_view what);

// Each is OK unless it tells of such a format.
absl::Status RefuseForeignName(const std::string& path);
absl::Status RefuseForeignContent(std::string_view bytes);

}  // namespace narrowcast::files
