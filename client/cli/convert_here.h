// Answers a request with the CPU kernels, on the calling thread, with no batching or cutting.
#pragma once

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast::cli {

// As Client::Convert and Client::ConvertInto, for a request that names no region.
absl::StatusOr<v1::ConvertResponse> ConvertHere(const v1::ConvertRequest& request);
absl::StatusOr<v1::ConvertResponse> ConvertHereInto(const v1::ConvertRequest& request,
                                                    absl::Span<uint8_t> output);

}  // namespace narrowcast::cli
