// Requests with a search, for tests that compare one way of running them with another.
// tests/python/test_search.py checks the results themselves.
#pragma once

#include <cmath>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/devices/cpu_device.h"
#include "narrowcast/engine/scale_store.h"
#include "narrowcast/kernels/schemes.h"

namespace narrowcast::test {

inline engine::Tensor FloatTensor(Shape shape, const std::vector<float>& values) {
  return {DataType::kFloat32, std::move(shape),
          engine::CopyToCord(values.data(), ByteSize(DataType::kFloat32, std::ssize(values)))};
}

// Every scheme with every kind of importance. `columns` need not be whole blocks or windows.
inline std::vector<engine::Request> SearchRequests(int64_t rows, int64_t columns) {
  constexpr int64_t kWindow = 128;
  std::mt19937 random(rows);
  std::vector<float> x(rows * columns);
  for (float& value : x) value = std::normal_distribution<float>()(random);
  for (const float special : {NAN, INFINITY, 1e-42F}) x[random() % x.size()] = special;
  const int64_t windows = (columns + kWindow - 1) / kWindow;
  std::vector<float> sizes(windows * kWindow);
  for (float& size : sizes) size = std::lognormal_distribution<float>()(random);
  std::vector<float> moments;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    for (int64_t j = i - i % kWindow; j < i - i % kWindow + kWindow; ++j) {
      moments.push_back(sizes[i] * sizes[j] * std::pow(0.8F, static_cast<float>(std::abs(i - j))));
    }
  }
  sizes.resize(columns);

  std::vector<engine::Request> requests;
  for (const char* name : {"nvfp4", "mxfp4", "int4-group128", "int4-group32-asym"}) {
    const Scheme scheme = FindScheme(name).value();
    engine::Request request{.operation = engine::Operation::kQuantize,
                            .input = FloatTensor({rows, columns}, x),
                            .to = scheme.dtype,
                            .scaling = {scheme.BlockShape(2), scheme.rule},
                            .report_error = true};
    request.scaling.search = true;
    requests.push_back(request);
    request.scaling.importance = FloatTensor({columns}, sizes);
    requests.push_back(request);
    request.scaling.importance = FloatTensor({windows, kWindow, kWindow}, moments);
    requests.push_back(request);
  }
  return requests;
}

// With the moments of whole rows.
inline engine::Request WholeRowRequest(int64_t rows, int64_t columns) {
  engine::Request request = SearchRequests(rows, columns)[1];
  std::vector<float> sizes(columns);
  engine::CopyFromCord(request.scaling.importance->data, sizes.data());
  std::vector<float> moments;
  for (int64_t i = 0; i < columns; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      moments.push_back(sizes[i] * sizes[j] / static_cast<float>(1 + std::abs(i - j)));
    }
  }
  request.scaling.importance = FloatTensor({columns, columns}, moments);
  return request;
}

// With the CPU's kernels, and no cutting.
inline engine::Result SearchWhole(const engine::Request& request) {
  const engine::Conversion conversion = engine::CheckAndDescribe(request).value();
  engine::ScaleStore scales;
  EXPECT_TRUE(scales.Load(conversion, request.scaling).ok());
  engine::Buffer output = engine::Allocate(conversion.output_bytes());
  engine::Task task = scales.MakeTask(request, engine::TensorBytes(request.input.data),
                                      {output.get(), conversion.output_bytes()});
  EXPECT_TRUE(engine::MakeCpuLane()->Run(std::array{&task}).ok());
  engine::Result result =
      scales.TakeResult(request, conversion, {task.counts, task.error_sums.Result()}, "cpu");
  result.output.data = engine::ToCord(std::move(output), conversion.output_bytes());
  return result;
}

// A client adds its pieces' errors as doubles, so those may differ by `tolerance` of their size.
inline void ExpectSameSearch(const engine::Result& got, const engine::Result& wanted,
                             double tolerance = 0) {
  EXPECT_TRUE(got.output.data == wanted.output.data);
  EXPECT_TRUE(got.scaling->scale->data == wanted.scaling->scale->data);
  EXPECT_TRUE(got.scaling->zero_point.value_or(engine::Tensor{}).data ==
              wanted.scaling->zero_point.value_or(engine::Tensor{}).data);
  EXPECT_EQ(got.counts, wanted.counts);
  EXPECT_EQ(got.error->max_abs_error, wanted.error->max_abs_error);
  for (const auto energy : {&QuantizationError::signal_energy, &QuantizationError::noise_energy}) {
    EXPECT_NEAR(*got.error.*energy, *wanted.error.*energy, tolerance * (*wanted.error.*energy));
  }
}

}  // namespace narrowcast::test
