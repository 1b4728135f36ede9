#include <iostream>

#include "narrowcast/client/cpp/requests.h"

int main() {
  using namespace narrowcast;
  const v1::Tensor tensor = MakeTensor(DataType::kInt8, {}, absl::Cord("\x7f"));
  std::cout << +CastRequest(tensor, DataType::kInt32).input().data()[0] << '\n';
}
