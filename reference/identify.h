// Finds the rules that explain what a device gave for some inputs.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "narrowcast/engine/request.h"
#include "narrowcast/files/json.h"

namespace narrowcast::reference {

// docs/guides/check-an-accelerator.md describes the report. Its "text" says the same in words.
absl::StatusOr<files::Json> Identify(const engine::Tensor& inputs, const engine::Tensor& outputs);

}  // namespace narrowcast::reference
