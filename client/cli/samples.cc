#include "narrowcast/client/cli/samples.h"

#include <algorithm>
#include <random>

#include "narrowcast/client/cpp/requests.h"
#include "narrowcast/engine/buffer.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/engine/cpu_converter.h"
#include "narrowcast/kernels/cpu/convert.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/messages.h"

namespace narrowcast::cli {
namespace {

// Wide enough that some values saturate in 8 bits.
absl::StatusOr<v1::Tensor> RandomTensor(DataType type, int64_t bytes, std::mt19937& random) {
  constexpr int64_t kRowElements = 256;
  // Larger tensors repeat. It is 8 times a prime, so that no two pieces start alike.
  constexpr int64_t kMostRandomElements = 8 * 131'071;
  const int64_t count = bytes * 8 / FormatOf(type).bits;
  std::vector<float> values(std::min(count, kMostRandomElements));
  std::ranges::generate(values, [&, normal = std::normal_distribution(0.F, 60.F)]() mutable {
    return normal(random);
  });
  engine::Buffer data = engine::Allocate(ByteSize(type, count));
  for (int64_t first = 0; first < count; first += std::ssize(values)) {
    ABSL_RETURN_IF_ERROR(cpu::Convert({DataType::kFloat32, type}, values.data(),
                                      data.get() + ByteSize(type, first),
                                      std::min(std::ssize(values), count - first))
                             .status());
  }
  const Shape shape =
      count % kRowElements == 0 ? Shape{count / kRowElements, kRowElements} : Shape{count};
  return MakeTensor(type, shape, engine::ToCord(std::move(data), ByteSize(type, count)));
}

// Of activations that are the more alike the nearer their columns are.
v1::Tensor Moments(int64_t columns) {
  constexpr int64_t kWindow = 128;
  const int64_t windows = (columns + kWindow - 1) / kWindow;
  std::vector<float> moments(windows * kWindow * kWindow);
  for (int64_t i = 0; i < std::ssize(moments); ++i) {
    moments[i] = 1 / static_cast<float>(1 + std::abs(i / kWindow % kWindow - i % kWindow));
  }
  return MakeTensor(
      DataType::kFloat32, {windows, kWindow, kWindow},
      engine::CopyToCord(moments.data(), ByteSize(DataType::kFloat32, std::ssize(moments))));
}

absl::StatusOr<Sample> MakeSample(int64_t size, std::string_view source, std::string_view target,
                                  bool feedback, std::mt19937& random) {
  ABSL_ASSIGN_OR_RETURN(const DataType from, ParseDataType(source));
  const absl::StatusOr<DataType> to = ParseDataType(target);
  const absl::StatusOr<Scheme> scheme = FindScheme(target);
  if (!to.ok() && !scheme.ok()) {
    return Invalid(to.status().message(), ". And ", scheme.status().message());
  }
  ABSL_ASSIGN_OR_RETURN(v1::Tensor input, RandomTensor(from, size, random));
  Sample sample{.request = to.ok() ? CastRequest(std::move(input), *to)
                                   : QuantizeRequest(std::move(input), *scheme)};
  if (feedback && sample.request.has_quantize()) {
    *sample.request.mutable_quantize()->mutable_importance() =
        Moments(*sample.request.input().shape().rbegin());
  }
  ABSL_ASSIGN_OR_RETURN(engine::Request plain, wire::FromProto(sample.request));
  ABSL_ASSIGN_OR_RETURN(const engine::Result expected, engine::CpuConverter(1).Convert(plain));
  sample.plain = std::move(plain);
  sample.expected = wire::ToProto(expected);
  return sample;
}

}  // namespace

absl::Status Sample::Check(const absl::StatusOr<v1::ConvertResponse>& response) const {
  if (!response.ok()) return response.status();
  const bool in_place = response->output().has_region();
  if ((in_place || response->output().data() == expected.output().data()) &&
      response->scaling().scale().data() == expected.scaling().scale().data() &&
      response->scaling().global_scale().data() == expected.scaling().global_scale().data() &&
      response->overflow_count() == expected.overflow_count() &&
      response->nan_count() == expected.nan_count()) {
    return absl::OkStatus();
  }
  return absl::DataLossError("a reply differs from what the CPU kernels give");
}

absl::StatusOr<std::vector<Sample>> MakeSamples(const std::vector<int64_t>& sizes,
                                                const std::vector<std::string>& sources,
                                                const std::vector<std::string>& targets,
                                                bool feedback) {
  const int copies = std::ranges::max(sizes) > 256 * kMiB ? 1 : 3;
  std::mt19937 random(1);
  std::vector<Sample> samples;
  for (int copy = 0; copy < copies; ++copy) {
    for (const int64_t size : sizes) {
      for (const std::string& source : sources) {
        for (const std::string& target : targets) {
          ABSL_ASSIGN_OR_RETURN(Sample sample, MakeSample(size, source, target, feedback, random));
          samples.push_back(std::move(sample));
        }
      }
    }
  }
  return samples;
}

}  // namespace narrowcast::cli
