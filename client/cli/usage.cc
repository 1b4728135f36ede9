#include "narrowcast/client/cli/usage.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/cord.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "narrowcast/files/file.h"
#include "narrowcast/kernels/spelling.h"

namespace narrowcast::cli {
namespace {

constexpr std::string_view kMisuseMark = "narrowcast/misuse";

// A test runs them in this order.
constexpr auto kExamples = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"convert", "0.5 2.5 300 --to int8 --rounding half-up"},
    {"convert", "weights.npy -o half.npy --to float16"},
    {"convert", "table.csv -o table.npy --to bfloat16 --columns 2-"},
    {"quantize", "model -o model-nvfp4 --scheme nvfp4 --search"},
    {"quantize", "weights.npy -o small.safetensors --scheme int4-group32"},
    {"quantize", "0.1 0.27 --to uint8 --scale 0.01 --zero-point 128"},
    {"dequantize", "small.safetensors -o restored.npy"},
    {"dequantize", "model-nvfp4 -o model-restored --to bfloat16"},
    {"compare", "weights.npy small.safetensors"},
    {"compare", "model model-nvfp4 --calibration calibration.safetensors"},
    {"vectors", "--from float32 --to bfloat16 -o in.npy --rounding half-even --expected out.npy"},
    {"identify", "in.npy out.npy --to bfloat16"},
    {"info", "--server localhost:50051"},
    {"bench", "--server localhost:50051 --size 1KiB,64KiB --to int8,mxfp4 --calls 100"},
});

absl::Status UnknownCommand(const CLI::App& program, const std::vector<std::string>& words) {
  std::vector<std::string_view> names;
  for (const CLI::App* command : program.get_subcommands({})) names.push_back(command->get_name());
  const std::string choices = absl::StrJoin(names, ", ");
  if (words.empty()) return Misuse("give a command: ", choices, "; or give --help");
  names.insert(names.end(), {"--help", "--version"});
  return Misuse("there is no command ", files::Quoted(words[0]), "; the first word is one of ",
                choices, DidYouMean(words[0], names));
}

absl::Status UnknownOption(const CLI::App& command, std::string_view word) {
  std::vector<std::string> names;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
  }
  word = word.substr(0, word.find('='));
  const std::string hint =
      DidYouMean(word, std::vector<std::string_view>(names.begin(), names.end()));
  return Misuse(command.get_name(), " has no option ", files::Quoted(word),
                hint.empty() ? "; --help lists its options" : hint);
}

}  // namespace

absl::Status AsMisuse(absl::Status status) {
  status.SetPayload(kMisuseMark, absl::Cord());
  return status;
}

bool IsMisuse(const absl::Status& status) { return status.GetPayload(kMisuseMark).has_value(); }

std::string FlagFor(std::string_view member) {
  for (const auto& [name, flag] : {std::pair("type", "--from"),
                                   {"format", "--input-format"},
                                   {"decimal_mark", "--decimal"},
                                   {"schemes", "--scheme"}}) {
    if (member == name) return flag;
  }
  return "--" + absl::StrReplaceAll(member, {{"_", "-"}});
}

void AddExamples(CLI::App& program) {
  constexpr std::string_view kTitle = "Examples:";
  program.get_formatter()->enable_footer_formatting(false);
  program.footer(std::string(kTitle));
  for (const auto& [name, words] : kExamples) {
    const std::string line = absl::StrCat("\n  narrowcast ", name, " ", words);
    CLI::App& command = *program.get_subcommand(std::string(name));
    if (command.get_footer().empty()) {
      command.footer(std::string(kTitle));
      program.footer(program.get_footer() + line);
    }
    command.footer(command.get_footer() + line);
  }
}

absl::Status ExplainParseError(const CLI::App& program, const CLI::ParseError& error) {
  const std::vector<CLI::App*> commands = program.get_subcommands();
  if (commands.empty()) return UnknownCommand(program, program.remaining());
  for (const std::string& word : commands[0]->remaining()) {
    if (word.starts_with('-') && word != "--" && word != "-")
      return UnknownOption(*commands[0], word);
  }
  return Misuse(files::Printable(error.what()), "; see narrowcast ", commands[0]->get_name(),
                " --help");
}

absl::Status RefuseEmptyValues(const CLI::App& program) {
  for (const CLI::Option* option : program.get_subcommands().front()->parse_order()) {
    if (std::ranges::count(option->results(), "") > 0)
      return Misuse(option->get_name(), " is empty");
  }
  return absl::OkStatus();
}

}  // namespace narrowcast::cli
