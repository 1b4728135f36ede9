// A tensor as JSON arrays inside arrays. NaN, Infinity and -Infinity are as Python writes them.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/json.h"
#include "narrowcast/files/text/lines.h"
#include "narrowcast/files/text/number_list.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {
namespace {

// The parser takes these only as strings.
absl::StatusOr<std::string> StrictJson(std::string_view bytes, const TextOptions& options) {
  ABSL_ASSIGN_OR_RETURN(std::string text, NormalizeText(bytes, options.spell));
  absl::StrReplaceAll({{"NaN", "\"nan\""},
                       {"\"NaN\"", "\"nan\""},
                       {"Infinity", "\"inf\""},
                       {"\"Infinity\"", "\"inf\""},
                       {"-Infinity", "\"-inf\""},
                       {"\"-Infinity\"", "\"-inf\""}},
                      &text);
  return text;
}

// Takes the numbers as they are parsed, so that each is rounded from its own digits, and no tree
// of them is built.
class ArrayReader final : public nlohmann::json_sax<Json> {
 public:
  explicit ArrayReader(const TextOptions& options) : numbers_('.', options) {}

  absl::StatusOr<NamedTensor> Take() && {
    if (!fault_.ok()) return fault_;
    return std::move(numbers_).ToTensor(shape_);
  }

  bool null() override { return Refuse("it is null; write NaN for a missing value"); }
  bool boolean(bool value) override { return Number(value ? "1" : "0"); }
  // Only a negative number comes here, and -0 does.
  bool number_integer(int64_t value) override {
    return Number(value == 0 ? "-0" : absl::StrCat(value));
  }
  bool number_unsigned(uint64_t value) override { return Number(absl::StrCat(value)); }
  bool number_float(double /*value*/, const std::string& text) override { return Number(text); }
  bool string(std::string& text) override { return Number(text); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override {
    return Refuse("it is an object, but only arrays of numbers are read");
  }
  bool key(std::string& /*key*/) override { return false; }
  bool end_object() override { return false; }

  bool start_array(size_t /*size*/) override {
    constexpr size_t kMaxDepth = 64;
    if (place_.size() == shape_.size()) {
      if (rank_known_) return Refuse("it is an array, but others at that depth are numbers");
      if (shape_.size() == kMaxDepth) return Refuse("it is nested more than 64 deep");
      shape_.push_back(-1);
    }
    place_.push_back(0);
    return true;
  }

  bool end_array() override {
    const int64_t length = place_.back();
    place_.pop_back();
    int64_t& extent = shape_[place_.size()];
    if (extent >= 0 && extent != length) {
      return Refuse(absl::StrCat("it has ", length, " entries, but those before it have ", extent));
    }
    extent = length;
    return Next();
  }

  bool parse_error(size_t position, const std::string& token,
                   const Json::exception& /*error*/) override {
    fault_ = Invalid("it is not valid JSON, near byte ", position, ": ", Quoted(token));
    return false;
  }

 private:
  bool Number(std::string_view text) {
    if (place_.size() != shape_.size())
      return Refuse("it is a number, but others at that depth are arrays");
    const absl::Status status = numbers_.Append(text);
    return status.ok() ? Next() : Refuse(status.message());
  }

  bool Next() {
    rank_known_ = true;
    if (!place_.empty()) ++place_.back();
    return true;
  }

  bool Refuse(std::string_view why) {
    fault_ = Invalid(place_.empty() ? "" : "at " + ShapeToString(place_) + ", ", why);
    return false;
  }

  NumberList numbers_;
  Shape place_;  // The index of the next value in each open array.
  Shape shape_;  // -1 until the first array at that depth has ended.
  bool rank_known_ = false;
  absl::Status fault_;
};

void AppendArray(const NamedTensor& tensor, const char* data, size_t depth, int64_t& index,
                 std::string& text) {
  if (depth == tensor.shape.size()) {
    const std::string number = ElementToString(tensor.type, data, index++);
    // Readers take "-0" for an integer, which has no sign.
    text += number == "-0" ? "-0.0"
                           : absl::StrReplaceAll(
                                 number, {{"-nan", "NaN"}, {"nan", "NaN"}, {"inf", "Infinity"}});
    return;
  }
  text += '[';
  for (int64_t i = 0; i < tensor.shape[depth]; ++i) {
    if (i > 0)
      text += depth + 1 == tensor.shape.size() ? ", " : ",\n" + std::string(depth + 1, ' ');
    AppendArray(tensor, data, depth + 1, index, text);
  }
  text += ']';
}

}  // namespace

bool IsJsonArray(std::string_view bytes) {
  constexpr size_t kStartBytes = 256;
  const absl::StatusOr<std::string> start = NormalizeText(bytes.substr(0, kStartBytes));
  if (!start.ok() || !absl::StripLeadingAsciiWhitespace(*start).starts_with('[')) return false;
  return Json::accept(StrictJson(bytes, {}).value_or(""));
}

absl::StatusOr<NamedTensor> DecodeJsonArray(std::string_view bytes, const TextOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, StrictJson(bytes, options));
  ArrayReader reader(options);
  Json::sax_parse(text, &reader);
  return std::move(reader).Take();
}

absl::StatusOr<absl::Cord> EncodeJsonArray(const NamedTensor& tensor) {
  // The size of its data bounds that of any other tensor's text.
  constexpr int64_t kMostEmptyArrays = int64_t{1} << 20;
  const Shape outer(tensor.shape.begin(), std::ranges::find(tensor.shape, 0));
  if (tensor.elements() == 0 && ElementCount(outer).value_or(INT64_MAX) > kMostEmptyArrays) {
    return Invalid("shape ", ShapeToString(tensor.shape),
                   " has no elements, but as JSON it is over ", kMostEmptyArrays,
                   " empty arrays; write a .npy file");
  }
  absl::Cord packed = tensor.data;
  const char* const data = packed.Flatten().data();
  std::string text;
  int64_t index = 0;
  AppendArray(tensor, data, 0, index, text);
  text += '\n';
  return absl::Cord(std::move(text));
}

}  // namespace narrowcast::files
