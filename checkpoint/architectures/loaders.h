// The programs that load our checkpoints, and what one of them can make of a checkpoint.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace narrowcast::checkpoint {

enum class Loader : uint8_t { kTransformers, kVllm };

struct LoaderName {
  Loader loader;
  std::string_view key;    // As users type it, and as files record it.
  std::string_view title;  // As sentences spell it.
};

// In the order of the enum.
inline constexpr std::array kLoaders = {
    LoaderName{Loader::kTransformers, "transformers", "transformers"},
    LoaderName{Loader::kVllm, "vllm", "vLLM"}};

constexpr const LoaderName& NameOf(Loader loader) { return kLoaders[static_cast<size_t>(loader)]; }

// From best to worst. A checkpoint has the verdict of its worst layer.
enum class Verdict : uint8_t {
  kRight,
  kUntested,
  kRejects,  // It raises an error.
  kCrashes,  // It fails inside, with an error that tells its user nothing of the cause.
  kWrong,    // It loads the checkpoint, and computes something else.
};

}  // namespace narrowcast::checkpoint
