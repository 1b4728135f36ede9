// Decides which of a folder's other files go into the output.
//
// A file that the model needs must never be lost, so a file stays unless it is shown to be a copy
// of the weights: by a name that says so, or by the names of the tensors inside it.
#pragma once

#include <filesystem>

#include "narrowcast/checkpoint/folder/folder.h"

namespace narrowcast::checkpoint {

// Fills in the lists of a source that has its config and its tensors. It passes over `output`.
absl::Status ListOtherFiles(Folder& source, const std::filesystem::path& output);

}  // namespace narrowcast::checkpoint
