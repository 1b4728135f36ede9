// The ways that checkpoints store a quantized weight. Each is one file in this folder, with its
// reader and its writer, and one entry in Layouts().
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "narrowcast/checkpoint/model/weight.h"
#include "narrowcast/kernels/schemes.h"

namespace narrowcast::checkpoint {

inline constexpr std::string_view kQuantizationConfig = "quantization_config";
inline constexpr std::string_view kWeightSuffix = ".weight";

class Layout {
 public:
  virtual ~Layout() = default;

  // If `tensor` holds the elements of a weight in this layout, that weight as type `to`.
  virtual absl::StatusOr<std::optional<Weight>> Read(const Source& source,
                                                     const StoredTensor& tensor,
                                                     DataType to) const = 0;

  // How `weight` is to be stored. The components have no offsets yet.
  virtual Encoding Write(const Weight& weight, const Scheme& scheme) const = 0;

  // What compressed-tensors' config calls the format. Empty if it is not one of theirs.
  virtual std::string_view FormatName(const Scheme& scheme) const = 0;
};

const Layout& EightBitLayout();
const Layout& PackedFloatLayout();
const Layout& PackedIntegerLayout();
const Layout& GptOssLayout();

std::span<const Layout* const> Layouts();

// For the writers: a matrix in `scheme`, with `elements` and then its scales as NAME_scale.
Encoding ScaledEncoding(const Weight& weight, const Scheme& scheme,
                        files::SafetensorsEntry elements);

// For the readers: adds `scale` to an encoding that has its extents, and finds the blocks from the
// scale's shape and the config.
absl::Status AttachScale(const Source& source, const StoredTensor* scale, Encoding& encoding);

// UNIMPLEMENTED, with the tensor's name before `what`.
absl::Status Unreadable(const StoredTensor& tensor, std::string_view what);

}  // namespace narrowcast::checkpoint
