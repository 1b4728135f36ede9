// Mistakes on the command line, which exit with another status than failures, and help with them.
#pragma once

#include "narrowcast/kernels/status.h"

namespace CLI {
class App;
class ParseError;
}  // namespace CLI

namespace narrowcast::cli {

// Marks a status as the fault of the options. OK stays OK. Prefixed() loses the mark.
absl::Status AsMisuse(absl::Status status);
bool IsMisuse(const absl::Status& status);

template <typename... Words>
absl::Status Misuse(const Words&... words) {
  return AsMisuse(Invalid(words...));
}

// The flag that sets a member of a library's options: a files::SpellOption.
std::string FlagFor(std::string_view member);

// To the help of the program and of each of its commands.
void AddExamples(CLI::App& program);

// A word that was not understood comes first, since it is the likely cause of any other error.
absl::Status ExplainParseError(const CLI::App& program, const CLI::ParseError& error);

// An empty value, as from a shell variable that is not set, would count as no option at all.
absl::Status RefuseEmptyValues(const CLI::App& program);

}  // namespace narrowcast::cli
