#include "narrowcast/engine/devices/on_stream.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "narrowcast/engine/scale_store.h"
#include "narrowcast/kernels/cuda/convert.h"
#include "narrowcast/kernels/cuda/scaled_sequence.h"
#include "narrowcast/kernels/cuda/status.h"
#include "narrowcast/kernels/cuda/upload.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::engine {
namespace {

using gpu::internal::ToStatus;

// The current device belongs to the thread, and so to the caller's own CUDA code too.
absl::Status OnDevice(int ordinal, absl::FunctionRef<absl::Status()> work) {
  int before = 0;
  ABSL_RETURN_IF_ERROR(ToStatus(cudaGetDevice(&before), "finding the current device"));
  if (before == ordinal) return work();
  ABSL_RETURN_IF_ERROR(ToStatus(cudaSetDevice(ordinal), "selecting the device"));
  const absl::Cleanup restore = [before] { cudaSetDevice(before); };
  return work();
}

// The steps of one conversion, in the order of Run.
class StreamLauncher {
 public:
  StreamLauncher(const Request& request, const Conversion& conversion, const StreamWork& work,
                 GpuAllocator allocate)
      : request_(request),
        conversion_(conversion),
        work_(work),
        allocate_(allocate),
        stream_(static_cast<cudaStream_t>(work.stream)),
        scaled_(conversion.scaled) {
    scaled_.cast.seed_on_gpu = work.seed;
  }

  absl::Status Run() {
    if (is_group()) ABSL_RETURN_IF_ERROR(UploadGroup());
    if (work_.counts) ABSL_RETURN_IF_ERROR(TakeZeros(Purpose::kCounts, counts_));
    if (conversion_.operation == Operation::kCast) return Cast();
    ABSL_RETURN_IF_ERROR(PlaceScales());
    ABSL_RETURN_IF_ERROR(work_.scaling_on_gpu ? CopyGivenScales() : UploadGivenScales());
    ABSL_RETURN_IF_ERROR(Launch());
    return conversion_.quantizes() && conversion_.has_zero_points ? PackZeroPoints()
                                                                  : absl::OkStatus();
  }

 private:
  bool is_group() const { return !work_.inputs.empty(); }

  template <typename T>
  absl::Status Take(Purpose purpose, DataType type, Shape shape, T*& place) const {
    if (is_group() && purpose != Purpose::kScratch) shape.insert(shape.begin(), group_.members);
    const absl::StatusOr<void*> address = allocate_(purpose, type, shape);
    if (address.ok()) place = static_cast<T*>(*address);
    return address.status();
  }

  int64_t blocks() const { return group_.members * scaled_.grid.blocks; }
  int64_t scale_bytes() const { return ByteSize(scaled_.scale_type, blocks()); }

  template <typename T>
  absl::Status TakeZeros(Purpose purpose, T*& place) const {
    ABSL_RETURN_IF_ERROR(Take(purpose, DataType::kUint8, {sizeof(T)}, place));
    return ToStatus(cudaMemsetAsync(place, 0, group_.members * sizeof(T), stream_),
                    "zeroing a result");
  }

  absl::Status UploadGroup() {
    if (std::ssize(work_.inputs) > gpu::internal::kMaxMembers) {
      return Invalid("a group has at most ", gpu::internal::kMaxMembers, " tensors");
    }
    group_.members = static_cast<int>(work_.inputs.size());
    std::vector<const void*> all = work_.inputs;
    all.insert(all.end(), work_.scales.begin(), work_.scales.end());
    all.insert(all.end(), work_.global_scales.begin(), work_.global_scales.end());
    const void** table = nullptr;
    ABSL_RETURN_IF_ERROR(Take(Purpose::kScratch, DataType::kInt64, {std::ssize(all)}, table));
    group_.inputs = table;
    if (!work_.scales.empty()) group_.scales = table + group_.members;
    if (!work_.global_scales.empty()) group_.global_scales = group_.scales + group_.members;
    return ToStatus(
        gpu::internal::LaunchUpload(static_cast<const void*>(all.data()), static_cast<void*>(table),
                                    ByteSize(DataType::kInt64, std::ssize(all)), stream_),
        "uploading a group");
  }

  // Of a group, one that is aligned worst.
  const void* input() const {
    if (!is_group()) return work_.input;
    return *std::ranges::min_element(work_.inputs, {}, [](const void* address) {
      return std::countr_zero(reinterpret_cast<uintptr_t>(address));
    });
  }

  absl::Status Cast() const {
    const int64_t count = conversion_.elements();
    if (!is_group())
      return gpu::Convert(scaled_.cast, input(), work_.output, count, counts_, stream_);
    return ToStatus(gpu::internal::LaunchGroup(scaled_.cast, group_, work_.output, count, stream_),
                    "launching a cast");
  }

  absl::Status PlaceScales() {
    if (conversion_.has_zero_points) {
      ABSL_RETURN_IF_ERROR(
          Take(Purpose::kScratch, DataType::kInt32, {blocks()}, scales_.zero_point));
    }
    // A dequantize only reads the rest, so it can use them where they are.
    if (work_.scaling_on_gpu && !conversion_.quantizes()) {
      scales_.scale = const_cast<void*>(work_.scale);
      scales_.global_scale = static_cast<float*>(const_cast<void*>(work_.global_scale));
      return absl::OkStatus();
    }
    ABSL_RETURN_IF_ERROR(
        Take(Purpose::kScale, scaled_.scale_type, conversion_.scale_shape, scales_.scale));
    if (!conversion_.has_global_scale) return absl::OkStatus();
    return Take(Purpose::kGlobalScale, DataType::kFloat32, {1}, scales_.global_scale);
  }

  absl::Status CopyGivenScales() const {
    const auto copy = [this](const void* from, void* to, int64_t size) {
      if (from == nullptr || from == to) return absl::OkStatus();
      return ToStatus(cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream_),
                      "copying scales");
    };
    ABSL_RETURN_IF_ERROR(copy(work_.scale, scales_.scale, scale_bytes()));
    ABSL_RETURN_IF_ERROR(
        copy(work_.global_scale, scales_.global_scale, group_.members * sizeof(float)));
    if (!request_.scaling.zero_point) return absl::OkStatus();
    return gpu::Convert({request_.scaling.zero_point->type, DataType::kInt32}, work_.zero_point,
                        scales_.zero_point, blocks(), nullptr, stream_);
  }

  absl::Status UploadGivenScales() {
    const Scaling& scaling = request_.scaling;
    if (!scaling.scale && !scaling.global_scale && !scaling.range) return absl::OkStatus();
    Conversion on_host = conversion_;
    on_host.scaled.search = {};  // Its importance lies on the GPU.
    ScaleStore store;
    ABSL_RETURN_IF_ERROR(store.Load(on_host, scaling));
    const Task task = store.MakeTask(request_, {}, {});
    scaled_.rule = task.scaled.rule;
    const auto upload = [this](const void* from, void* to, int64_t size) {
      if (from == nullptr) return absl::OkStatus();
      return ToStatus(gpu::internal::LaunchUpload(from, to, size, stream_), "uploading scales");
    };
    ABSL_RETURN_IF_ERROR(upload(task.scales.global_scale, scales_.global_scale, sizeof(float)));
    if (scaled_.rule != ScaleRule::kGiven) return absl::OkStatus();
    ABSL_RETURN_IF_ERROR(upload(task.scales.scale, scales_.scale, scale_bytes()));
    return upload(task.scales.zero_point, scales_.zero_point, ByteSize(DataType::kInt32, blocks()));
  }

  absl::Status Launch() const {
    gpu::internal::ScaledSequence sequence{scaled_, input(), work_.output, scales_, counts_};
    sequence.restored = work_.restored;
    sequence.group = group_;
    sequence.scales.importance = static_cast<const float*>(work_.importance);
    if (request_.report_error) {
      ABSL_RETURN_IF_ERROR(TakeZeros(Purpose::kErrorSums, sequence.error_sums));
    }
    if (request_.scaling.importance) {
      ABSL_RETURN_IF_ERROR(TakeZeros(Purpose::kImportanceFault, sequence.importance_fault));
    }
    void* scratch = nullptr;
    if (const int64_t bytes = sequence.ScratchBytes(); bytes > 0) {
      ABSL_RETURN_IF_ERROR(Take(Purpose::kScratch, DataType::kUint8, {bytes}, scratch));
    }
    return ToStatus(sequence.Launch(scratch, stream_), "launching a scaled cast");
  }

  absl::Status PackZeroPoints() const {
    void* packed = nullptr;
    ABSL_RETURN_IF_ERROR(
        Take(Purpose::kZeroPoint, scaled_.cast.to, conversion_.scale_shape, packed));
    return gpu::Convert({DataType::kInt32, scaled_.cast.to}, scales_.zero_point, packed, blocks(),
                        nullptr, stream_);
  }

  const Request& request_;
  const Conversion& conversion_;
  const StreamWork& work_;
  GpuAllocator allocate_;
  cudaStream_t stream_;
  ScaledCast scaled_;
  Scales scales_;
  Counts* counts_ = nullptr;
  gpu::internal::Group group_;
};

}  // namespace

absl::Status ConvertOnStream(const Request& request, const StreamWork& work,
                             GpuAllocator allocate) {
  ABSL_ASSIGN_OR_RETURN(const Conversion conversion, Describe(request));
  return OnDevice(work.ordinal,
                  [&] { return StreamLauncher(request, conversion, work, allocate).Run(); });
}

QuantizationError ReadErrorSums(const void* bytes) {
  gpu::internal::DeviceErrorSums sums;
  std::memcpy(&sums, bytes, sizeof(sums));
  return sums.ToSums().Result();
}

absl::Status AwaitStream(int ordinal, void* stream) {
  return OnDevice(ordinal, [stream] {
    return ToStatus(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "a conversion");
  });
}

}  // namespace narrowcast::engine
