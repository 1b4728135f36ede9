// Owns a file descriptor.
#pragma once

#include <unistd.h>

#include <utility>

namespace narrowcast::server {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(number_);
  }

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }
  // Once something else has taken it over.
  void Release() { number_ = -1; }

 private:
  int number_;
};

}  // namespace narrowcast::server
