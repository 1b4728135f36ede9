#include <iostream>

#include "narrowcast/kernels/cpu/convert.h"

int main() {
  using enum narrowcast::DataType;
  const float value = 300;
  int8_t result = 0;
  if (!narrowcast::cpu::Convert({kFloat32, kInt8}, &value, &result, 1).ok()) return 1;
  std::cout << +result << '\n';
}
