// Converts the same values here and through the server that its argument names.
#include <array>
#include <iostream>

#include "narrowcast/client/cpp/client.h"
#include "narrowcast/client/cpp/cuda_buffer.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/cpu/quantize.h"
#include "narrowcast/kernels/cuda/convert.h"
#include "narrowcast/kernels/cuda/quantize.h"
#include "narrowcast/kernels/names.h"

int main(int /*argc*/, char** argv) {
  using namespace narrowcast;
  const std::array values = {2.5F, 300.0F};
  std::array<int8_t, 2> here{};
  const Counts counts =
      cpu::Convert({DataType::kFloat32, DataType::kInt8}, values.data(), here.data(), 2).value();
  // Links the CUDA kernels. With no elements it needs no GPU.
  if (float_to_int8(nullptr, nullptr, 0, true) != cudaSuccess) return 1;

  const auto client = Client::Connect({.servers = {argv[1]}}).value();
  const absl::Cord data(
      std::string_view(reinterpret_cast<const char*>(values.data()), sizeof(values)));
  const v1::ConvertResponse reply =
      client->Convert(CastRequest(MakeTensor(DataType::kFloat32, {2}, data), DataType::kInt8))
          .value();
  std::cout << +here[0] << ' ' << +here[1] << ' ' << counts.overflow << ' '
            << +reply.output().data()[0] << ' ' << +reply.output().data()[1] << '\n';
}
