// Gathers numbers from text into a tensor, in eight bytes each.
#pragma once

#include <string_view>
#include <vector>

#include "narrowcast/files/tensor_file.h"

namespace narrowcast::files {

class NumberList {
 public:
  // `mark` is the decimal mark.
  NumberList(char mark, const TextOptions& options)
      : mark_(mark), to_odd_(options.to_odd), patterns_of_(options.patterns_of) {}

  absl::Status Append(std::string_view cell);
  int64_t size() const { return std::ssize(codes_); }
  // The nearest double.
  double operator[](int64_t index) const;
  // Keeps the first `count`.
  void Truncate(int64_t count);

  // The type is int64 or uint64 if one of them holds every number, and otherwise float64.
  NamedTensor ToTensor(Shape shape) &&;

 private:
  char mark_;
  bool to_odd_;
  DataType patterns_of_;
  std::vector<uint64_t> codes_;  // Of float64.
  std::vector<ExactInteger> exact_integers_;
  bool fits_int64_ = true;
  bool fits_uint64_ = true;
};

}  // namespace narrowcast::files
