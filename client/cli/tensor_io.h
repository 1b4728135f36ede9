// Reads a command's input, and writes its output, as its arguments say.
#pragma once

#include <span>
#include <string>

#include "narrowcast/client/cli/arguments.h"
#include "narrowcast/client/cli/usage.h"
#include "narrowcast/files/tensor_file.h"

namespace narrowcast::cli {

// Sets `value` unless `text` is empty.
template <typename T>
absl::Status ParseOption(std::string_view option, const std::string& text,
                         absl::StatusOr<T> (*parse)(std::string_view), auto& value) {
  if (text.empty()) return absl::OkStatus();
  absl::StatusOr<T> parsed = parse(text);
  if (!parsed.ok()) return Misuse(option, ": ", parsed.status().message());
  value = *std::move(parsed);
  return absl::OkStatus();
}

// "4,-1" or "4x8".
absl::StatusOr<Shape> ParseShape(std::string_view text);

// With `states_own_type`, --from does not apply to a file that says what it holds. `members` is
// as in ReadOptions.
absl::StatusOr<files::TensorFile> ReadInput(const TensorArguments& arguments,
                                            bool states_own_type = false,
                                            std::vector<std::string> members = {});

// Whether any of the options for reading a file was given.
bool HasInputOptions(const TensorArguments& arguments);
// Refuses the options for tables of text unless one of the command's inputs is such a table.
absl::Status CheckTableOptionsApply(const TensorArguments& arguments,
                                    std::span<const files::FileFormat> inputs);

// An option's value: numbers, or a file of them.
absl::StatusOr<engine::Tensor> ReadOptionTensor(std::string_view option, const std::string& text,
                                                DataType type);

// Casts here, not in the converter: it is how text is read as a type, not the conversion itself.
absl::Status ReadAs(DataType type, files::NamedTensor& tensor);

// Puts the casts of the input's exact integers into `output`, which is the cast of the rest.
absl::Status PatchExactIntegers(const files::NamedTensor& input, const Cast& cast,
                                absl::Cord& output, Counts& counts);

bool WritesToStandardOutput(const TensorArguments& arguments);
// Refuses an output that is one of the files that the command reads, under any name.
absl::Status CheckOutputSparesInputs(const Arguments& arguments);
absl::StatusOr<files::FileFormat> OutputFormat(const TensorArguments& arguments,
                                               files::FileFormat input);

}  // namespace narrowcast::cli
