// The oracle's cases as the engine's requests, and results as the oracle's.
#pragma once

#include <string>
#include <vector>

#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/request.h"
#include "narrowcast/tests/support/samples.h"
#include "narrowcast/tests/support/scaled_samples.h"

namespace narrowcast::test {

template <typename T>
absl::Cord CordOf(const std::vector<T>& values) {
  return engine::CopyToCord(values.data(), values.size() * sizeof(T));
}

inline Bytes BytesOf(const engine::Tensor& tensor) {
  const std::string text(tensor.data);
  return {text.begin(), text.end()};
}

inline engine::Request RequestFor(const oracle::ScaledCase& problem) {
  const Cast& cast = problem.cast;
  const bool quantizes = IsWideFloat(cast.from);
  engine::Request request{
      .operation = quantizes ? engine::Operation::kQuantize : engine::Operation::kDequantize,
      .input = {cast.from, problem.shape, CordOf(oracle::Pack(cast.from, problem.codes))},
      .to = cast.to,
      .modes = cast.modes,
      .scaling = {problem.block_shape, problem.rule, problem.scale_type},
      .report_error = quantizes,
      .first_index = cast.first_index};
  if (cast.modes.rounding == Rounding::kStochastic) request.seed = cast.seed;
  const oracle::ScaleValues& given = problem.given;
  const Shape blocks = ScaleShape(problem.shape, problem.block_shape);
  engine::Scaling& scaling = request.scaling;
  if (problem.rule == ScaleRule::kGiven) {
    scaling.scale = engine::Tensor{problem.scale_type, blocks, CordOf(given.scale)};
  }
  if (!given.zero_point.empty()) {
    scaling.zero_point = engine::Tensor{DataType::kInt32, blocks, CordOf(given.zero_point)};
  }
  if (given.global) {
    scaling.global_scale =
        engine::Tensor{DataType::kFloat32, {}, CordOf(std::vector{*given.global})};
  }
  return request;
}

inline oracle::ScaledResult ResultOf(const oracle::ScaledCase& problem,
                                     const engine::Result& actual) {
  oracle::ScaledResult result{{BytesOf(actual.output), actual.counts},
                              problem.given,
                              actual.error.value_or(QuantizationError{})};
  if (!actual.scaling) return result;
  const engine::Scaling& scaling = *actual.scaling;
  result.scales = {.scale = BytesOf(*scaling.scale)};
  if (scaling.zero_point) {
    const DataType type = problem.cast.to;
    for (const uint64_t code : oracle::Unpack(type, BytesOf(*scaling.zero_point),
                                              *ElementCount(scaling.zero_point->shape))) {
      result.scales.zero_point.push_back(static_cast<int32_t>(oracle::Value(type, code)));
    }
  }
  if (scaling.global_scale) {
    engine::CopyFromCord(scaling.global_scale->data, &result.scales.global.emplace());
  }
  return result;
}

}  // namespace narrowcast::test
