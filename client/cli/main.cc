#include <openssl/crypto.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <tuple>

#include "absl/log/initialize.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "narrowcast/checkpoint/folder/folder.h"
#include "narrowcast/client/cli/arguments.h"
#include "narrowcast/client/cli/connection.h"
#include "narrowcast/client/cli/input_watch.h"
#include "narrowcast/client/cli/model_commands.h"
#include "narrowcast/client/cli/usage.h"
#include "narrowcast/engine/version.h"
#include "narrowcast/kernels/names.h"

namespace narrowcast::cli {
namespace {

constexpr std::string_view kFileFormats = "npy, npz, safetensors, raw, hex, json, text, csv or tsv";

CLI::Option* AddList(CLI::App& app, const std::string& name, std::vector<std::string>& values,
                     const std::string& help) {
  return app.add_option(name, values, help)->allow_extra_args(false);
}

CLI::App& AddLocalCommand(CLI::App& parent, const std::string& name, const std::string& help,
                          Arguments& arguments) {
  CLI::App& app = *parent.add_subcommand(name, help);
  app.add_flag("--json", arguments.json, "Print the summary as JSON");
  return app;
}

CLI::App* AddCommand(CLI::App& parent, const std::string& name, const std::string& help,
                     Arguments& arguments) {
  CLI::App& app = AddLocalCommand(parent, name, help, arguments);
  app.option_defaults()->group("Connection");
  ConnectionArguments& connection = arguments.connection;
  TlsOptions& tls = connection.client.tls;
  CLI::Option* const server =
      AddList(app, "--server", connection.client.servers,
              "HOST:PORT or unix:PATH; repeat for replicas. Without it, runs in-process")
          ->delimiter(',');
  const size_t first_for_servers = app.get_options().size();
  app.add_option("--timeout", connection.timeout, "For each call, with its retries, such as 30s");
  app.add_option("--connections", connection.client.connections, "To each server")
      ->capture_default_str()
      ->check(CLI::Range(1, 1024));
  app.add_option("--attempts", connection.client.max_attempts, "While a server is unavailable")
      ->capture_default_str()
      ->check(CLI::PositiveNumber);
  app.add_option("--piece-size", connection.piece_size, "Larger tensors are cut up; such as 4MiB");
  app.add_flag("--tls", tls.enabled, "Use TLS; the next four imply it");
  app.add_option("--tls-ca", tls.ca, "PEM authorities, in place of the system's");
  app.add_option("--tls-cert", tls.cert, "A PEM certificate, for mutual TLS");
  app.add_option("--tls-key", tls.key, "Its PEM key");
  app.add_option("--tls-server-name", tls.server_name, "The name in the server's certificate");
  const std::vector<CLI::Option*> options = app.get_options();
  for (size_t i = first_for_servers; i < options.size(); ++i) options[i]->needs(server);
  app.add_option("--device", connection.device, "In-process only: auto (the default), gpu or cpu");
  app.option_defaults()->group("OPTIONS");
  return &app;
}

void AddInputOptions(CLI::App& app, TensorArguments& tensor) {
  app.option_defaults()->group("Files");
  app.add_option("--from", tensor.from,
                 "The type of raw or opaque data, or the type to read text as");
  app.add_option("--shape", tensor.shape, "The input's shape, such as 4,-1");
  app.add_option("--input-format", tensor.input_format, std::string(kFileFormats));
  app.add_option("--decimal", tensor.decimal, "The decimal mark in text: point or comma");
  app.add_option("--skip-lines", tensor.skip_lines, "Lines of text to pass over")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--skip-footer", tensor.skip_footer, "Rows at the end of a table to leave out")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--columns", tensor.columns,
                 "Those of a table to take: headings, or numbers and ranges such as 2-");
}

void AddRuleOptions(CLI::App& app, TensorArguments& tensor) {
  for (const internal::ModeOption& option : internal::ModeOptions()) {
    const std::string flag = absl::StrCat("--", option.key);
    const auto set = [&tensor, &option, flag](const std::string& name) {
      const absl::StatusOr<int> number = option.values.NumberOf(name);
      if (!number.ok()) throw CLI::ValidationError(flag, std::string(number.status().message()));
      option.set(tensor.modes ? *tensor.modes : tensor.modes.emplace(), *number);
    };
    app.add_option_function<std::string>(flag, set, absl::StrJoin(option.values.names, ", "));
  }
  app.add_option("--seed", tensor.seed,
                 "For stochastic rounding; by default one is drawn and shown");
}

void AddVectorsOptions(CLI::App& app, Arguments& arguments) {
  TensorArguments& tensor = arguments.tensor;
  app.add_option("--from", tensor.from, "The type of the inputs")->required();
  app.add_option("--to", tensor.to, "The type that the device converts them to")->required();
  app.add_option("-o,--output", tensor.output, "For the inputs; standard output if not given");
  app.add_option("--output-format", tensor.output_format,
                 absl::StrCat(kFileFormats, "; by default from the name"));
  app.option_defaults()->group("Expected outputs, which any of these asks for");
  AddRuleOptions(app, tensor);
  app.add_option("--expected", arguments.expected,
                 "Their file; by default beside the inputs, or with them");
}

void AddIdentifyOptions(CLI::App& app, TensorArguments& tensor) {
  app.add_option("FILES", tensor.inputs, "The device's inputs, and then its outputs")
      ->expected(2)
      ->required();
  app.add_option("--to", tensor.to, "As --from, for the outputs");
  AddInputOptions(app, tensor);
}

void AddTensorOptions(CLI::App& app, TensorArguments& tensor, Operation operation) {
  app.parse_complete_callback([&tensor, operation] { tensor.operation = operation; });
  app.add_option("IN", tensor.inputs,
                 "A checkpoint folder, a file, - for standard input, or numbers")
      ->required();
  app.add_option("-o,--output", tensor.output, "Standard output if not given");
  app.add_option("--to", tensor.to, "The output's type; `narrowcast info` lists them")
      ->required(operation == Operation::kCast);
  AddRuleOptions(app, tensor);
  AddInputOptions(app, tensor);
  app.add_option("--output-format", tensor.output_format,
                 "As --input-format; by default from the name");
  AddList(app, "--tensor", tensor.tensors,
          "A pattern for the tensors of a .safetensors or .npz file to take");
  app.add_flag("--dry-run", tensor.dry_run, "Show the plan for a checkpoint, and write nothing")
      ->group("Checkpoints");
  if (operation == Operation::kCast) return;

  app.option_defaults()->group("Scales");
  app.add_option("--block", tensor.block,
                 "What shares a scale, such as 1,128; -1 is a whole dimension");
  app.add_option("--scale", tensor.scale, "Given scales: numbers with commas between, or a file");
  app.add_option("--zero-point", tensor.zero_point, "Given zero points, likewise");
  app.add_option("--global-scale", tensor.global_scale, "A given global scale");
}

void AddQuantizeOptions(CLI::App& app, TensorArguments& tensor) {
  const auto append_name = [](std::string* out, const Scheme& scheme) { out->append(scheme.name); };
  AddList(app, "--scheme", tensor.schemes,
          absl::StrJoin(Schemes(), ", ", append_name) +
              ". For some layers of a checkpoint, PATTERN=NAME")
      ->group("OPTIONS");
  app.add_option("--rule", tensor.rule,
                 "absmax, full-range, minmax, mx-floor, mx-rceil, mx-even or nvfp4");
  app.add_flag("--search", tensor.search, "Try several scales for each block, and keep the best");
  app.add_option("--calibration", tensor.calibration,
                 "Implies --search. For a checkpoint, a file from narrowcast-calibrate; for a "
                 "tensor, its importance");
  app.add_option("--scale-dtype", tensor.scale_dtype, "The type of the computed scales");
  app.add_option("--range", tensor.range,
                 "LOW,HIGH for each block, in place of measuring; or a file");
  app.option_defaults()->group("Checkpoints");
  AddList(app, "--ignore", tensor.ignore,
          "A pattern for layers to leave alone: a glob, or re:EXPRESSION");
  AddList(app, "--include", tensor.include,
          "A pattern for layers to quantize after all, such as a head or a vision tower");
  AddList(app, "--for", tensor.loaders,
          "transformers or vllm: write for that loader alone, whatever the other makes of it")
      ->delimiter(',');
  app.add_option("--dtype", tensor.dtype,
                 "bfloat16 or float16, for what a float32 model keeps unquantized");
  app.add_flag("--untested", tensor.untested,
               "Write a model that has not been tried in the loader; check its output yourself");
  app.add_flag("--weights-only", tensor.weights_only,
               "Do not ask the loader to quantize activations");
}

void AddBenchOptions(CLI::App& app, BenchArguments& bench) {
  app.option_defaults()->always_capture_default();
  AddList(app, "--size", bench.sizes, "Input sizes, which take turns")->delimiter(',');
  AddList(app, "--from", bench.from, "Input types")->delimiter(',');
  AddList(app, "--to", bench.to, "Output types or schemes")->delimiter(',');
  app.add_option("--concurrency", bench.concurrency, "Calls in flight")
      ->check(CLI::Range(1, 65536));
  app.add_option("--duration", bench.duration, "How long to run; 3s, or until --calls are made");
  app.add_option("--calls", bench.calls, "Stop after so many, with no warm-up")
      ->check(CLI::NonNegativeNumber);
  app.add_flag("--feedback", bench.feedback, "Have schemes search, and feed errors back");
  app.add_flag("--shared-memory", bench.shared_memory,
               "Keep inputs and outputs in a shared region");
}

// The parser would take these numbers for options, and would pull nested arrays apart. It has no
// quarrel with a space before them.
std::vector<std::string> ShieldNumbers(int argc, char** argv) {
  std::vector<std::string> reversed;
  for (int i = argc - 1; i > 0; --i) {
    const std::string word = argv[i];
    const bool number =
        word.starts_with("-.") || absl::StartsWithIgnoreCase(word, "-inf") ||
        absl::EqualsIgnoreCase(word, "-nan") ||
        (word.starts_with('[') && absl::StrContains(word.substr(1), '[') && word.ends_with(']'));
    reversed.push_back(number ? " " + word : word);
  }
  return reversed;
}

constexpr int kUsageError = 2;

// Prints the status unless it is OK, and returns the exit status.
int Finish(absl::Status status, int on_failure = EXIT_FAILURE) {
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write standard output"));
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << "narrowcast: " << status.message() << '\n';
  return IsMisuse(status) ? kUsageError : on_failure;
}

// As cmp exits: 0 for yes, 1 for no, and 2 for trouble.
int FinishWithAnswer(const absl::StatusOr<bool>& answer) {
  const int trouble = Finish(answer.status(), 2);
  return trouble != 0 || *answer ? trouble : 1;
}

bool NamesCheckpoint(const std::string& input) {
  std::error_code ignored;
  return std::filesystem::exists(input, ignored) ? std::filesystem::is_directory(input, ignored)
                                                 : checkpoint::LooksLikeHubName(input);
}

int Run(int argc, char** argv) {
  if (const absl::Status status = HandOverModelCommand(argc, argv); !status.ok())
    return Finish(status);
  Arguments arguments;
  CLI::App app("Converts tensors between number formats, exactly.", "narrowcast");
  app.set_version_flag("--version", absl::StrCat("narrowcast ", kVersion));
  app.require_subcommand(1);
  AddTensorOptions(*AddCommand(app, "convert", "Cast a file or numbers to another type", arguments),
                   arguments.tensor, Operation::kCast);
  CLI::App& quantize =
      *AddCommand(app, "quantize", "Quantize a checkpoint or a file, with scales", arguments);
  AddTensorOptions(quantize, arguments.tensor, Operation::kQuantize);
  AddQuantizeOptions(quantize, arguments.tensor);
  AddTensorOptions(*AddCommand(app, "dequantize",
                               "Turn a quantized checkpoint or file back into floats", arguments),
                   arguments.tensor, Operation::kDequantize);
  for (const auto& [name, summary] : kModelCommands) {  // Only so that the help lists them.
    app.add_subcommand(std::string(name), std::string(summary))->disabled();
  }
  CLI::App& compare = *AddCommand(
      app, "compare", "Compare two checkpoints or two files; exits as cmp does", arguments);
  compare.add_option("IN", arguments.tensor.inputs, "The reference, and then the other")
      ->expected(2)
      ->required();
  compare.add_option(
      "--calibration", arguments.tensor.calibration,
      "Also show the error of the layers' outputs, under the moments that quantize takes");
  AddInputOptions(compare, arguments.tensor);
  CLI::App& vectors = AddLocalCommand(
      app, "vectors", "Write the inputs that tell all ways of converting apart", arguments);
  AddVectorsOptions(vectors, arguments);
  CLI::App& identify =
      AddLocalCommand(app, "identify", "Name the rules that explain a device's outputs", arguments);
  AddIdentifyOptions(identify, arguments.tensor);
  CLI::App& info =
      *AddCommand(app, "info", "Show the version, devices, limits and formats", arguments);
  info.remove_option(info.get_option("--piece-size"));
  CLI::App& bench = *AddCommand(app, "bench", "Send a load, and check every reply", arguments);
  AddBenchOptions(bench, arguments.bench);
  AddExamples(app);
  try {
    app.parse(ShieldNumbers(argc, argv));
  } catch (const CLI::Success& answer) {
    app.exit(answer);
    return Finish(absl::OkStatus());
  } catch (const CLI::ParseError& error) {
    return Finish(ExplainParseError(app, error));
  }
  absl::Status values = RefuseEmptyValues(app);
  values.Update(Connection::Check(arguments.connection));
  if (!values.ok()) return Finish(values);

  absl::InitializeLog();
  ExplainTruncatedInputs();
  if (info.parsed()) return Finish(RunInfoCommand(arguments));
  if (bench.parsed()) return Finish(RunBenchCommand(arguments));
  if (compare.parsed()) return FinishWithAnswer(RunCompareCommand(arguments));
  if (vectors.parsed()) return Finish(RunVectorsCommand(arguments));
  if (identify.parsed()) return FinishWithAnswer(RunIdentifyCommand(arguments));
  if (std::ranges::none_of(arguments.tensor.inputs, NamesCheckpoint))
    return Finish(RunTensorCommand(arguments));
  const absl::Status options = CheckCheckpointOptions(arguments.tensor);
  return options.ok() ? Finish(RunCheckpointCommand(arguments)) : Finish(options, kUsageError);
}

}  // namespace
}  // namespace narrowcast::cli

int main(int argc, char** argv) {
  // gRPC's threads may outlive main, so OpenSSL must not be torn down under them.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  // A write past `ulimit -f` then fails and is reported, where the signal would kill in silence.
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);
  try {
    return narrowcast::cli::Run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "narrowcast: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "narrowcast: " << error.what() << '\n';
  }
  return EXIT_FAILURE;
}
