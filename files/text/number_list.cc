#include "narrowcast/files/text/number_list.h"

#include <algorithm>
#include <bit>

#include "absl/strings/match.h"
#include "narrowcast/files/codecs.h"
#include "narrowcast/files/file.h"
#include "narrowcast/files/text/number.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::files {

absl::Status NumberList::Append(std::string_view cell) {
  std::optional<TextNumber> number;
  // With a point or a "p" it is one of C's hexadecimal floats.
  if (IsValid(patterns_of_) && absl::StartsWithIgnoreCase(cell, "0x") &&
      cell.find_first_of(".pP") == std::string_view::npos) {
    ABSL_ASSIGN_OR_RETURN(const uint64_t code, ParseBitPattern(cell, patterns_of_));
    const DataType type = patterns_of_ == DataType::kBool ? DataType::kUint8 : patterns_of_;
    number = ParseNumber(ElementToString(type, &code, 0), '.', to_odd_);
  } else {
    number = ParseNumber(cell, mark_, to_odd_);
  }
  if (!number) return Invalid(Quoted(cell), " is not a number");
  const auto& [value, is_integer, negative, magnitude] = *number;
  fits_int64_ = fits_int64_ && is_integer && (negative || magnitude <= INT64_MAX);
  fits_uint64_ = fits_uint64_ && is_integer && !negative;
  const bool needs_all_bits =
      is_integer && std::bit_width(magnitude) - std::countr_zero(magnitude) > 53;
  if (needs_all_bits) {
    exact_integers_.push_back({size(), negative ? DataType::kInt64 : DataType::kUint64,
                               negative ? -magnitude : magnitude});
  }
  codes_.push_back(std::bit_cast<uint64_t>(needs_all_bits ? 1.0 : value));
  return absl::OkStatus();
}

double NumberList::operator[](int64_t index) const {
  const auto exact = std::ranges::lower_bound(exact_integers_, index, {}, &ExactInteger::index);
  if (exact == exact_integers_.end() || exact->index != index)
    return std::bit_cast<double>(codes_[index]);
  return exact->type == DataType::kInt64 ? static_cast<double>(static_cast<int64_t>(exact->code))
                                         : static_cast<double>(exact->code);
}

void NumberList::Truncate(int64_t count) {
  codes_.resize(count);
  std::erase_if(exact_integers_, [&](const ExactInteger& each) { return each.index >= count; });
}

NamedTensor NumberList::ToTensor(Shape shape) && {
  NamedTensor tensor{.type = DataType::kFloat64, .shape = std::move(shape)};
  if (fits_int64_ || fits_uint64_) {
    tensor.type = fits_int64_ ? DataType::kInt64 : DataType::kUint64;
    for (uint64_t& code : codes_) {
      const auto value = std::bit_cast<double>(code);
      code = value < 0 ? -static_cast<uint64_t>(-value) : static_cast<uint64_t>(value);
    }
    for (const ExactInteger& integer : exact_integers_) codes_[integer.index] = integer.code;
  } else {
    tensor.exact_integers = std::move(exact_integers_);
  }
  const std::string_view bytes(reinterpret_cast<const char*>(codes_.data()),
                               codes_.size() * sizeof(uint64_t));
  tensor.data = absl::MakeCordFromExternal(bytes, [codes = std::move(codes_)] {});
  return tensor;
}

}  // namespace narrowcast::files
