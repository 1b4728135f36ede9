#include <iostream>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/local_converter.h"

int main() {
  using namespace narrowcast;
  const float value = 300;
  const auto converter = engine::OpenLocalConverter().value();
  const engine::Tensor input{DataType::kFloat32, {1}, engine::Borrow(&value, sizeof(value))};
  const engine::Result result = converter->Convert({.input = input, .to = DataType::kInt8}).value();
  std::cout << +result.output.data[0] << '\n';
}
