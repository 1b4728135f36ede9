// compressed-tensors' pack-quantized: integers in offset binary, packed into the int32 of
// NAME_packed from the lowest bits up, with NAME_scale, NAME_shape and perhaps NAME_zero_point.
// Zero points are coded as the elements are, but packed down each column.
#include <array>
#include <cstring>
#include <set>

#include "absl/strings/strip.h"
#include "narrowcast/checkpoint/layouts/layout.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/kernels/block_runs.h"
#include "narrowcast/kernels/packing.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

constexpr int kWordBits = 32;
// Their places among the tensors.
constexpr size_t kShape = 2;
constexpr size_t kZeroPoints = 3;

int64_t WordBytes(int64_t words) { return ByteSize(DataType::kInt32, words); }
int64_t PerWord(DataType type) { return kWordBits / FormatOf(type).bits; }
int64_t WordsFor(DataType type, int64_t elements) {
  return internal::DivideUp(elements, PerWord(type));
}

// Offset binary and two's complement differ in each element's top bit, so this goes both ways.
void FlipSigns(DataType type, std::span<uint8_t> packed) {
  const int bits = FormatOf(type).bits;
  uint64_t signs = 0;
  for (int bit = bits - 1; bit < 64; bit += bits) signs |= uint64_t{1} << bit;
  for (; packed.size() >= sizeof(signs); packed = packed.subspan(sizeof(signs))) {
    uint64_t word = 0;
    std::memcpy(&word, packed.data(), sizeof(word));
    word ^= signs;
    std::memcpy(packed.data(), &word, sizeof(word));
  }
  for (uint8_t& byte : packed) byte ^= static_cast<uint8_t>(signs);
}

Shape ZeroPointShape(const Encoding& encoding) {
  return {WordsFor(encoding.type, encoding.rows), encoding.scale_columns()};
}

// The one width in the config that makes rows of this many words. Unset if there is no such one.
DataType ElementType(const Source& source, int64_t columns, int64_t words) {
  std::set<int64_t> widths;
  for (const files::Json& group :
       files::At(files::At(source.config, kQuantizationConfig), "config_groups")) {
    const files::Json& bits = files::At(files::At(group, "weights"), "num_bits");
    if (!bits.is_number_unsigned() || bits > 8) continue;
    if (internal::DivideUp(columns * bits.get<int64_t>(), int64_t{kWordBits}) == words) {
      widths.insert(bits.get<int64_t>());
    }
  }
  for (const DataType type : {DataType::kInt2, DataType::kInt4, DataType::kInt8}) {
    const int64_t bits = FormatOf(type).bits;
    if (widths == std::set{bits} && columns * bits % 8 == 0) return type;
  }
  return {};
}

class PackedInteger final : public Layout {
 public:
  using Layout::Layout;

  bool Takes(const Scheme& scheme, bool /*weights_only*/) const override {
    return FormatOf(scheme.dtype).is_integer();
  }

  std::string_view FormatName(const Scheme& /*scheme*/) const override { return "pack-quantized"; }

  Encoding Describe(const Weight& weight, const Scheme& scheme) const override {
    const Shape words = {weight.shape[0], WordsFor(scheme.dtype, weight.shape[1])};
    Encoding encoding = ScaledEncoding(
        weight, scheme, TensorInfo::Of(weight.name + "_packed", DataType::kInt32, words));
    encoding.tensors.push_back(TensorInfo::Of(weight.name + "_shape", DataType::kInt64, {2}));
    if (scheme.rule != ScaleRule::kMinmax) return encoding;
    encoding.tensors.push_back(
        TensorInfo::Of(weight.name + "_zero_point", DataType::kInt32, ZeroPointShape(encoding)));
    encoding.rows_per_write = PerWord(encoding.type);
    return encoding;
  }

  absl::StatusOr<std::optional<Weight>> Recognize(const Source& source, const TensorInfo& tensor,
                                                  DataType to) const override {
    if (!tensor.name.ends_with(".weight_packed") || tensor.type != DataType::kInt32 ||
        tensor.shape.size() != 2) {
      return std::nullopt;
    }
    const std::string name(absl::StripSuffix(tensor.name, "_packed"));
    const TensorInfo* const stated = source.Find(name + "_shape");
    if (stated == nullptr || stated->shape != Shape{2} ||
        (stated->type != DataType::kInt64 && stated->type != DataType::kInt32)) {
      return Unreadable(tensor, "has no weight_shape of two integers");
    }
    const int64_t size = stated->bytes / 2;
    const std::unique_ptr<TensorReader> reader = source.NewReader();
    Shape shape(2);
    for (const int64_t i : {0, 1}) {
      ABSL_RETURN_IF_ERROR(
          reader->Read(*stated, i * size, BytesOf<int64_t>({&shape[i], 1}).first(size)));
    }
    if (shape[0] != tensor.shape[0] || shape[1] <= 0 || shape[1] / kWordBits > tensor.shape[1]) {
      return Unreadable(tensor, "does not fit its weight_shape, " + ShapeToString(shape));
    }
    Encoding encoding = Encoding::Plain(tensor);
    encoding.type = ElementType(source, shape[1], tensor.shape[1]);
    if (!IsValid(encoding.type)) {
      return Unreadable(tensor, "is not whole bytes of 2, 4 or 8-bit integers");
    }
    encoding.columns = shape[1];
    ABSL_RETURN_IF_ERROR(AttachScale(source, source.Find(name + "_scale"), encoding));
    encoding.tensors.push_back(*stated);
    if (const TensorInfo* zero = source.Find(name + "_zero_point")) {
      if (zero->type != DataType::kInt32 || zero->shape != ZeroPointShape(encoding) ||
          encoding.block_rows != 1) {
        return Unreadable(*zero, "is not packed as the zero points of its weight would be");
      }
      encoding.tensors.push_back(*zero);
    }
    return Weight::Whole(TensorInfo::Of(name, to, shape), std::move(encoding));
  }

  absl::Status Encode(const Encoding& encoding, int64_t row, std::span<uint8_t> elements,
                      const engine::Scaling& scaling, TensorWriter& writer) const override {
    FlipSigns(encoding.type, elements);
    ABSL_RETURN_IF_ERROR(Layout::Encode(encoding, row, elements, scaling, writer));
    if (row == 0) {
      const std::array shape = {encoding.rows, encoding.columns};
      ABSL_RETURN_IF_ERROR(
          writer.Write(encoding.tensors[kShape], 0, engine::Borrow(shape.data(), sizeof(shape))));
    }
    if (!scaling.zero_point) return absl::OkStatus();
    const Format& format = FormatOf(encoding.type);
    const std::string codes(scaling.zero_point->data);
    const int64_t rows = scaling.zero_point->shape[0];
    const int64_t stride = encoding.scale_columns();
    const int64_t per_word = PerWord(encoding.type);
    std::vector<uint32_t> words(WordsFor(encoding.type, rows) * stride);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t column = 0; column < stride; ++column) {
        const uint64_t code = internal::LoadCode(reinterpret_cast<const uint8_t*>(codes.data()),
                                                 format.bits, i * stride + column);
        words[i / per_word * stride + column] |= (code ^ format.sign_bit)
                                                 << (i % per_word * format.bits);
      }
    }
    return writer.Write(encoding.tensors[kZeroPoints], WordBytes(row / per_word * stride),
                        engine::Borrow(words.data(), WordBytes(std::ssize(words))));
  }

  absl::StatusOr<BlockScales> Decode(const Encoding& encoding, const Window& window,
                                     std::span<uint8_t> elements,
                                     TensorReader& reader) const override {
    ABSL_ASSIGN_OR_RETURN(BlockScales blocks, Layout::Decode(encoding, window, elements, reader));
    FlipSigns(encoding.type, elements);
    if (encoding.tensors.size() <= kZeroPoints) return blocks;
    const Format& format = FormatOf(encoding.type);
    const int64_t stride = encoding.scale_columns();
    const int64_t per_word = PerWord(encoding.type);
    const int64_t lead = window.row % per_word;
    std::vector<uint32_t> words(WordsFor(encoding.type, lead + window.rows) * stride);
    ABSL_RETURN_IF_ERROR(reader.Read(encoding.tensors[kZeroPoints],
                                     WordBytes(window.row / per_word * stride),
                                     BytesOf<uint32_t>(words)));
    const auto half = static_cast<int32_t>(format.sign_bit);
    for (int64_t i = lead; i < lead + window.rows; ++i) {
      for (const uint32_t word : std::span(words).subspan(i / per_word * stride, stride)) {
        const uint32_t code = (word >> (i % per_word * format.bits)) & (2 * half - 1);
        blocks.zero_points.push_back(static_cast<int32_t>(code) - half);
      }
    }
    return blocks;
  }
};

}  // namespace

const Layout& PackedIntegerLayout() {
  using Content = Layout::Content;
  static const PackedInteger kLayout(
      Layout::Traits{.packed = true,
                     .word_bits = kWordBits,
                     .contents = {Content::kOffsetElements, Content::kScales, Content::kShape,
                                  Content::kOffsetZeroPoints}});
  return kLayout;
}

}  // namespace narrowcast::checkpoint
