// The command line, as it was typed. main.cc has each option's help.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "narrowcast/checkpoint/plan/options.h"
#include "narrowcast/client/cli/usage.h"
#include "narrowcast/client/cpp/client.h"
#include "narrowcast/engine/request.h"

namespace narrowcast::cli {

struct ConnectionArguments {
  ClientOptions client;
  std::string device;
  std::string piece_size;
  std::string timeout;
};

using engine::Operation;

// The options that checkpoints share with tensors are in the base.
struct TensorArguments : checkpoint::QuantizeOptions {
  TensorArguments() { spell = FlagFor; }

  Operation operation{};
  std::vector<std::string> inputs;
  std::string output;
  std::string to;
  std::string from;
  std::optional<Modes> modes;  // If any was given.
  std::string seed;
  std::string shape;
  std::string input_format;
  std::string output_format;
  std::string decimal;
  std::optional<int64_t> skip_lines;
  std::optional<int64_t> skip_footer;
  std::string columns;
  std::vector<std::string> tensors;

  std::string block;
  std::string scale_dtype;
  std::string scale;
  std::string zero_point;
  std::string global_scale;
  std::string range;
  bool dry_run = false;
};

struct BenchArguments {
  std::vector<std::string> sizes = {"1MiB"};
  std::vector<std::string> from = {"float32"};
  std::vector<std::string> to = {"int8"};
  int concurrency = 16;
  std::string duration;
  int64_t calls = 0;
  bool shared_memory = false;
  bool feedback = false;
};

struct Arguments {
  ConnectionArguments connection;
  TensorArguments tensor;
  BenchArguments bench;
  std::string expected;
  bool json = false;
};

absl::Status RunTensorCommand(const Arguments& arguments);
// A failure of this one is a mistake in the options.
absl::Status CheckCheckpointOptions(const TensorArguments& arguments);
absl::Status RunCheckpointCommand(const Arguments& arguments);
// Whether the two inputs are the same.
absl::StatusOr<bool> RunCompareCommand(const Arguments& arguments);
absl::Status RunVectorsCommand(const Arguments& arguments);
// Whether any rule explains the outputs.
absl::StatusOr<bool> RunIdentifyCommand(const Arguments& arguments);
absl::Status RunInfoCommand(const Arguments& arguments);
absl::Status RunBenchCommand(const Arguments& arguments);

}  // namespace narrowcast::cli
