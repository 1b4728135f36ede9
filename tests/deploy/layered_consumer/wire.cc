// Uses the names that were released in a header that has since moved.
#include <iostream>
#include <utility>

#include "narrowcast/wire/tensors.h"

int main() {
  using namespace narrowcast;
  wire::Buffer buffer = wire::Allocate(1);
  buffer[0] = 127;
  const v1::Tensor tensor = MakeTensor(DataType::kInt8, {}, wire::ToCord(std::move(buffer), 1));
  const wire::TensorLayout layout = wire::ReadLayout(tensor, "input").value();
  int8_t value = 0;
  wire::CopyFromCord(tensor.data(), &value);
  std::cout << value * layout.elements << '\n';
}
