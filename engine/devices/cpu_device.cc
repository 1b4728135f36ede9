#include "narrowcast/engine/devices/cpu_device.h"

#include <algorithm>
#include <array>

#include "narrowcast/kernels/checks/resolve_scaled.h"
#include "narrowcast/kernels/cpu/kernels.h"
#include "narrowcast/kernels/cpu/scaled_kernels.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {
namespace {

// Casts a message's chunks where they lie. Eight elements are whole bytes in every format, so only
// a group of eight that straddles two chunks is copied.
Counts CastChunks(const Task& task) {
  constexpr int64_t kGroup = 8;
  const Cast& cast = task.scaled.cast;
  const cpu::internal::CastKernel kernel = cpu::internal::KernelFor(cast);
  const int64_t elements = task.scaled.grid.elements;
  const int64_t group_bytes = ByteSize(cast.from, kGroup);
  Counts counts;
  int64_t done = 0;
  const auto convert = [&](const char* input, int64_t groups) {
    const int64_t count = std::min(groups * kGroup, elements - done);
    counts += kernel(cast.Skipping(done), reinterpret_cast<const uint8_t*>(input),
                     task.output.host() + ByteSize(cast.to, done), count);
    done += count;
  };

  std::array<char, kGroup * sizeof(uint64_t)> straddler{};
  int64_t held = 0;
  for (std::string_view chunk : task.input.chunks().Chunks()) {
    if (held > 0) {
      const size_t taken = chunk.copy(straddler.data() + held, group_bytes - held);
      chunk.remove_prefix(taken);
      held += static_cast<int64_t>(taken);
      if (held < group_bytes) continue;
      convert(straddler.data(), 1);
    }
    const int64_t groups = std::ssize(chunk) / group_bytes;
    convert(chunk.data(), groups);
    held = static_cast<int64_t>(chunk.copy(straddler.data(), group_bytes, groups * group_bytes));
  }
  if (held > 0) convert(straddler.data(), 1);
  return counts;
}

class CpuLane final : public Lane {
 public:
  absl::StatusOr<LaneReport> Run(std::span<Task* const> tasks) override {
    LaneReport report{.launches = static_cast<int>(tasks.size())};
    for (Task* task : tasks) {
      const Cast& cast = task->scaled.cast;
      if (task->has_scales()) {
        const absl::Time start = absl::Now();
        ABSL_ASSIGN_OR_RETURN(const uint8_t* const input, task->input.Flat(scratch_));
        report.staging += absl::Now() - start;
        task->counts = cpu::internal::ConvertScaled(
            task->scaled, input, task->output.host(), task->scales,
            task->report_error ? &task->error_sums : nullptr, task->factor);
      } else if (task->input.host() != nullptr) {
        task->counts = cpu::internal::KernelFor(cast)(cast, task->input.host(), task->output.host(),
                                                      task->scaled.grid.elements);
      } else {
        task->counts = CastChunks(*task);
      }
    }
    return report;
  }

 private:
  std::vector<uint8_t> scratch_;
};

class CpuDevice final : public Device {
 public:
  using Device::Device;

  double WorkPerElement(const ScaledCast& scaled) const override {
    return CpuWorkPerElement(scaled);
  }
};

}  // namespace

double CpuWorkPerElement(const ScaledCast& scaled) {
  if (scaled.grid.elements == 0) return 0;
  constexpr double kScalarElement = 12;
  constexpr double kBlock = 24;
  const Cast& cast = scaled.cast;
  const BlockGrid& grid = scaled.grid;
  if (const Search& search = scaled.search; search.enabled()) {
    constexpr double kSearch = 10;
    constexpr double kFeedback = 7;
    constexpr double kFactorColumn = 1000;
    constexpr double kWideColumn = 0.03;
    // Rows are searched 16 at a time, however few there are.
    const auto rows = static_cast<double>(grid.elements) / static_cast<double>(search.columns);
    const double idle = std::max(1.0, 16 / rows);
    if (!internal::HasFeedback(search)) return kSearch * idle;
    // A wide window has been factored already.
    if (internal::HasWideWindow(search)) {
      return (kSearch + kFeedback + kWideColumn * static_cast<double>(search.window)) * idle;
    }
    return (kSearch + kFeedback) * idle + kFactorColumn / rows;
  }
  // Scaling happens in float32, with a cast on either side of it.
  const auto scalar = [](const Cast& step) {
    return step.from != step.to && cpu::internal::KernelFor(step) == cpu::internal::ConvertGeneral;
  };
  if (grid.blocks == 0) {
    return cpu::internal::KernelFor(cast) == cpu::internal::ConvertGeneral ? kScalarElement : 0;
  }
  const bool slow =
      scalar({cast.from, DataType::kFloat32, {Rounding::kHalfEven, Overflow::kNonfinite}}) ||
      scalar(internal::RoundingStep(cast));
  return (slow ? kScalarElement : 0) +
         kBlock * static_cast<double>(grid.blocks) / static_cast<double>(grid.elements);
}

std::unique_ptr<Lane> MakeCpuLane() { return std::make_unique<CpuLane>(); }

std::unique_ptr<Device> MakeCpuDevice(int lanes) {
  Device::Lanes pool(lanes);
  std::ranges::generate(pool, MakeCpuLane);
  return std::make_unique<CpuDevice>(
      DeviceInfo{.name = "cpu", .description = absl::StrCat(cpu::internal::SimdName(), " vectors")},
      std::move(pool));
}

}  // namespace narrowcast::engine
