// The ways that checkpoints store a quantized weight. Each is one file in this folder, which alone
// knows its names and its bytes, and one entry in Layouts().
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "narrowcast/checkpoint/model/weight.h"
#include "narrowcast/engine/request.h"
#include "narrowcast/kernels/schemes.h"

namespace narrowcast::checkpoint {

inline constexpr std::string_view kQuantizationConfig = "quantization_config";
inline constexpr std::string_view kWeightSuffix = ".weight";

// For whole rows of blocks.
struct BlockScales {
  std::vector<float> scales;         // With any global scale in them.
  std::vector<int32_t> zero_points;  // Empty if there are none.
};

class Layout {
 public:
  enum class Config : uint8_t { kCompressedTensors, kGptOss };

  // What Encode makes of the engine's results, for a caller that has them on a GPU.
  enum class Content : uint8_t {
    kElements,
    kOffsetElements,  // With each one's top bit flipped.
    kScales,
    kInverseGlobalScale,
    kShape,
    kOffsetZeroPoints,  // Likewise, and packed into words down each column.
  };

  struct Traits {
    bool packed = false;  // Whether it leaves a layer with no tensor named `weight`.
    int word_bits = 8;    // Loaders take only rows of whole words.
    Config config = Config::kCompressedTensors;  // Whose quantization_config describes it.
    // Of an Encoding's tensors, in their order.
    std::array<Content, 4> contents = {Content::kElements, Content::kScales};
  };

  explicit Layout(const Traits& traits) : traits_(traits) {}
  virtual ~Layout() = default;

  const Traits& traits() const { return traits_; }
  // Whether a layer in this scheme gets this layout, unless an earlier one takes it.
  virtual bool Takes(const Scheme& scheme, bool weights_only) const = 0;
  // What the config calls the format.
  virtual std::string_view FormatName(const Scheme& scheme) const = 0;

  // The tensors that `weight` is to be stored as.
  virtual Encoding Describe(const Weight& weight, const Scheme& scheme) const = 0;
  // If `tensor` holds the elements of a weight in this layout, that weight as type `to`.
  virtual absl::StatusOr<std::optional<Weight>> Recognize(const Source& source,
                                                          const TensorInfo& tensor,
                                                          DataType to) const = 0;

  // These two go between the stored bytes and the engine's elements and scales. Unless a layout
  // overrides them, those are the same.
  //
  // Stores whole rows, from `row` on. It may change `elements`.
  virtual absl::Status Encode(const Encoding& encoding, int64_t row, std::span<uint8_t> elements,
                              const engine::Scaling& scaling, TensorWriter& writer) const;
  // Fills in a window's elements, and returns the scales of the rows of blocks that it touches.
  virtual absl::StatusOr<BlockScales> Decode(const Encoding& encoding, const Window& window,
                                             std::span<uint8_t> elements,
                                             TensorReader& reader) const;

 protected:
  // A matrix in `scheme`, with `elements` and then its scales as NAME_scale.
  Encoding ScaledEncoding(const Weight& weight, const Scheme& scheme, TensorInfo elements) const;
  // Adds `scale` to an encoding that has its extents, and finds the blocks from the scale's shape
  // and the config.
  absl::Status AttachScale(const Source& source, const TensorInfo* scale, Encoding& encoding) const;

 private:
  Traits traits_;
};

const Layout& EightBitLayout();
const Layout& PackedFloatLayout();
const Layout& PackedIntegerLayout();
const Layout& GptOssLayout();

std::span<const Layout* const> Layouts();

// UNIMPLEMENTED, with the tensor's name before `what`.
absl::Status Unreadable(const TensorInfo& tensor, std::string_view what);

}  // namespace narrowcast::checkpoint
