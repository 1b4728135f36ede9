// Translates the engine's requests and results to and from their messages. Tensor data is shared,
// not copied.
#pragma once

#include "absl/status/statusor.h"
#include "narrowcast/engine/devices/device.h"
#include "narrowcast/engine/request.h"
#include "narrowcast/proto/tensors.h"

namespace narrowcast::wire {

// Every tensor has passed engine::CheckTensor. An input that lies in a region has no data, and
// regions are left for the caller to find.
absl::StatusOr<engine::Request> FromProto(const v1::ConvertRequest& message);
v1::ConvertRequest ToProto(const engine::Request& request);

// It leaves out the output, which the caller already knows the place of.
absl::StatusOr<engine::Result> FromProto(const v1::ConvertResponse& message);
v1::ConvertResponse ToProto(const engine::Result& result);

// What GetServerInfo says of the engine, wherever that runs: its version, devices and formats.
v1::GetServerInfoResponse DescribeEngine(const engine::Devices& devices);

// An older server passes over the fields that it does not know, and would seem to have succeeded.
absl::Status CheckUnderstood(const Modes& modes, bool search, const v1::ConvertResponse& reply);
absl::Status CheckUnderstood(const v1::ConvertRequest& request, const v1::ConvertResponse& reply);

}  // namespace narrowcast::wire
