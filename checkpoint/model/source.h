// A model as it is stored: a config and named tensors, wherever their bytes lie.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/cord.h"
#include "narrowcast/files/json.h"
#include "narrowcast/files/tensor_info.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {

using files::TensorInfo;

inline constexpr std::string_view kConfigName = "config.json";

// Each of these two is for one thread. An offset is within the tensor.
class TensorReader {
 public:
  virtual ~TensorReader() = default;
  virtual absl::Status Read(const TensorInfo& tensor, int64_t offset, std::span<uint8_t> bytes) = 0;
};

class TensorWriter {
 public:
  virtual ~TensorWriter() = default;
  virtual absl::Status Write(const TensorInfo& tensor, int64_t offset, const absl::Cord& bytes) = 0;
};

struct Source {
  Source() = default;
  Source(Source&&) = default;
  virtual ~Source() = default;

  // It must not outlive the source.
  virtual std::unique_ptr<TensorReader> NewReader() const = 0;

  absl::Status SetConfig(std::string text) {
    config_text = std::move(text);
    ABSL_ASSIGN_OR_RETURN(config, files::ParseJsonObject(config_text, kConfigName));
    return absl::OkStatus();
  }
  // Null if there is none.
  const TensorInfo* Find(const std::string& name) const {
    const auto found = tensors.find(name);
    return found == tensors.end() ? nullptr : &found->second;
  }

  std::string config_text;
  files::Json config;
  std::map<std::string, TensorInfo> tensors;
  // What is published with it, such as a tokenizer. Some names tell how it was made or is used.
  std::vector<std::filesystem::path> other_files;
};

template <typename T>
std::span<uint8_t> BytesOf(std::span<T> values) {
  return {reinterpret_cast<uint8_t*>(values.data()), values.size_bytes()};
}

}  // namespace narrowcast::checkpoint
