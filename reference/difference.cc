#include "narrowcast/reference/difference.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::reference {
namespace {

// A multiple of 8, so that each run starts on a byte.
constexpr int64_t kRunElements = 4096;

// Some elements of a tensor. A double holds all values but the largest 64-bit integers.
class Run {
 public:
  Run(DataType type, const void* data) : type_(type), data_(static_cast<const uint8_t*>(data)) {}

  absl::Status Load(int64_t start, int64_t count) {
    start_ = data_ + ByteSize(type_, start);
    return cpu::Convert({type_, DataType::kFloat64}, start_, values_.data(), count).status();
  }
  double operator[](int64_t index) const { return values_[index]; }
  long double Exact(int64_t index) const {
    if (type_ != DataType::kInt64 && type_ != DataType::kUint64) return values_[index];
    uint64_t code = 0;
    std::memcpy(&code, start_ + index * sizeof(code), sizeof(code));
    return type_ == DataType::kUint64 ? static_cast<long double>(code) : static_cast<int64_t>(code);
  }
  std::string Text(int64_t index) const { return ElementToString(type_, start_, index); }

 private:
  DataType type_;
  const uint8_t* data_;
  const uint8_t* start_ = nullptr;
  std::vector<double> values_ = std::vector<double>(kRunElements);
};

}  // namespace

absl::Status Difference::Add(DataType first_type, const void* first, DataType second_type,
                             const void* second, int64_t start, int64_t count) {
  constexpr double kExactIntegers = 0x1p53;
  Run a(first_type, first);
  Run b(second_type, second);
  Difference part{.elements = count};
  for (int64_t done = 0; done < count; done += kRunElements) {
    const int64_t size = std::min(kRunElements, count - done);
    ABSL_RETURN_IF_ERROR(a.Load(done, size));
    ABSL_RETURN_IF_ERROR(b.Load(done, size));
    for (int64_t i = 0; i < size; ++i) {
      double gap = std::fabs(a[i] - b[i]);
      if (gap == 0 && std::fabs(a[i]) >= kExactIntegers) {
        gap = static_cast<double>(std::fabs(a.Exact(i) - b.Exact(i)));
      }
      const bool finite = std::isfinite(a[i]) && std::isfinite(b[i]);
      if (finite) {
        part.error.max_abs_error = std::max(part.error.max_abs_error, gap);
        part.error.signal_energy += a[i] * a[i];
        part.error.noise_energy += gap * gap;
      }
      const bool same = finite ? gap == 0 && std::signbit(a[i]) == std::signbit(b[i])
                               : a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
      if (!same && part.differing++ == 0) part.example = {start + done + i, a.Text(i), b.Text(i)};
    }
  }
  Merge(part);
  return absl::OkStatus();
}

void Difference::Merge(const Difference& other) {
  elements += other.elements;
  differing += other.differing;
  error += other.error;
  if (other.example && (!example || other.example->index < example->index)) example = other.example;
}

std::string ShapeMismatch(const Shape* first, const Shape* second) {
  if (first == nullptr) return "only in the second";
  if (second == nullptr) return "only in the first";
  if (*first == *second) return "";
  return absl::StrCat("the shapes are ", ShapeToString(*first), " and ", ShapeToString(*second));
}

}  // namespace narrowcast::reference
