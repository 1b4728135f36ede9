#include "narrowcast/checkpoint/folder/rewrite.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>
#include <set>
#include <thread>

#include "absl/crc/crc32c.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/engine/version.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

namespace fs = std::filesystem;
using files::File;

// Each step's outputs go into the shard that its weight came from.
struct OutputShards {
  std::vector<std::string> headers;
  std::vector<int64_t> sizes;
  Places places;
};

absl::StatusOr<OutputShards> LayOut(const Folder& source, const Plan& plan) {
  std::vector<files::SafetensorsHeader> headers(source.shards.size());
  for (const Step& step : plan.steps) {
    const size_t shard = source.places.at(step.input.origin).shard;
    for (const TensorInfo& tensor : step.output.tensors) headers[shard].entries.push_back({tensor});
  }
  OutputShards shards;
  for (size_t shard = 0; shard < headers.size(); ++shard) {
    files::SafetensorsHeader& header = headers[shard];
    header.metadata = source.shards[shard].metadata;
    header.metadata.emplace("format", "pt");
    ABSL_ASSIGN_OR_RETURN(shards.headers.emplace_back(), files::LayOutSafetensors(header));
    int64_t& size = shards.sizes.emplace_back(std::ssize(shards.headers.back()));
    for (const files::SafetensorsEntry& entry : header.entries) {
      shards.places[entry.name] = {shard, entry.offset};
      size += entry.bytes;
    }
  }
  return shards;
}

// Another release may round otherwise.
std::string FingerprintOf(const Folder& source, const Plan& plan,
                          const std::vector<std::string>& headers) {
  absl::crc32c_t crc = absl::ComputeCrc32c(absl::StrCat(source.path.string(), plan.config_text));
  for (size_t i = 0; i < headers.size(); ++i) {
    crc = absl::ExtendCrc32c(crc, absl::StrCat(headers[i], source.shards[i].stamp));
  }
  for (const Step& step : plan.steps) {
    if (step.scheme)
      crc = absl::ExtendCrc32c(crc, absl::StrCat(Name(step.scheme->rule), step.scheme->search));
    if (step.constant)
      crc = absl::ExtendCrc32c(crc, absl::StrCat(std::bit_cast<uint32_t>(*step.constant)));
    for (const auto& [matrix, path] : step.rounded) {
      const absl::StatusOr<File> file = File::Open(path, O_RDONLY);
      crc = absl::ExtendCrc32c(crc, file.ok() ? file->Stamp() : "");
    }
  }
  if (plan.calibration) crc = absl::ExtendCrc32c(crc, plan.calibration->stamp());
  return absl::StrCat("narrowcast-", kVersion, "-journal-", crc);
}

std::string IndexText(const Folder& source, const Plan& plan) {
  files::Json index;
  int64_t total = 0;
  for (const Step& step : plan.steps) {
    for (const TensorInfo& output : step.output.tensors) {
      index["weight_map"][output.name] =
          source.shards[source.places.at(step.input.origin).shard].name;
      total += output.bytes;
    }
  }
  index["metadata"]["total_size"] = total;
  return files::Dump(index, 2) + '\n';
}

absl::Status WriteWhole(const Workspace& workspace, const fs::path& name,
                        const absl::StatusOr<absl::Cord>& data) {
  ABSL_ASSIGN_OR_RETURN(const File file, data.ok() ? workspace.OpenFile(name) : data.status());
  if (ftruncate(file.descriptor(), 0) != 0) return file.Error("write");
  ABSL_RETURN_IF_ERROR(file.Write(*data));
  return file.Sync();
}

// Gives each shard its header and its size, whatever an earlier run has left of it.
absl::Status PrepareShards(const Folder& source, const OutputShards& shards,
                           const Workspace& workspace) {
  for (size_t i = 0; i < source.shards.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(const File file, workspace.OpenFile(source.shards[i].name));
    ABSL_RETURN_IF_ERROR(file.WriteAt(0, absl::Cord(shards.headers[i])));
    if (ftruncate(file.descriptor(), shards.sizes[i]) != 0) return file.Error("write");
  }
  return absl::OkStatus();
}

absl::Status SyncShard(const Folder& source, const Workspace& workspace, size_t shard) {
  ABSL_ASSIGN_OR_RETURN(const File file, workspace.OpenFile(source.shards[shard].name));
  return file.Sync();
}

// Runs the steps on several threads, while this one syncs the shards and writes the journal.
class Progress {
 public:
  Progress(const Folder& source, const Plan& plan, const Places& places,
           const RewriteOptions& options, const Workspace& workspace)
      : source_(source),
        plan_(plan),
        places_(places),
        options_(options),
        workspace_(workspace),
        runner_(plan, *options.converter, threads_, [this](int64_t bytes) {
          done_bytes_ += bytes;
          return !failed_;
        }) {}

  absl::StatusOr<Rewritten> Run() {
    KeepIntactSteps();
    Rewritten rewritten{.results = kept_, .resumed_steps = std::ssize(kept_)};
    double total_bytes = 1;
    for (const Step& step : plan_.steps) total_bytes += static_cast<double>(step.input.bytes);
    std::vector<std::jthread> threads(threads_);
    for (std::jthread& thread : threads) thread = std::jthread([this] { Work(); });
    for (bool last = false; !last;) {
      absl::ReleasableMutexLock lock(mutex_);
      last = mutex_.AwaitWithTimeout(absl::Condition(this, &Progress::AllEnded),
                                     absl::Milliseconds(200));
      const JournalEntries fresh = std::exchange(unrecorded_, {});
      lock.Release();
      Note(Record(fresh));
      for (const auto& [index, entry] : fresh) rewritten.results[index] = entry.error;
      if (!options_.on_progress(static_cast<double>(done_bytes_) / total_bytes)) {
        Note(absl::CancelledError("the run was stopped"));
      }
    }
    const absl::MutexLock lock(mutex_);
    if (!status_.ok()) return status_;
    return rewritten;
  }

 private:
  bool AllEnded() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return ended_ == threads_; }

  void Note(const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    status_.Update(status);
    failed_ = !status_.ok();
  }

  ShardFiles Outputs() const {
    return {places_,
            [this](size_t shard) { return workspace_.OpenFile(source_.shards[shard].name); }};
  }

  // A step whose bytes cannot be read back, or are not what was written, is done again.
  void KeepIntactSteps() {
    PieceBuffer buffer;
    ShardFiles outputs = Outputs();
    for (const auto& [index, entry] : workspace_.earlier()) {
      if (index < 0 || index >= std::ssize(plan_.steps)) continue;
      const Step& step = plan_.steps[index];
      const absl::StatusOr<uint64_t> digest = DigestOf(step, entry.error, outputs, buffer);
      if (!digest.ok() || *digest != entry.digest) continue;
      kept_[index] = entry.error;
      done_bytes_ += step.input.bytes;
    }
  }

  absl::Status JoinStep(int64_t index, Worker& worker, ShardFiles& outputs) {
    ABSL_ASSIGN_OR_RETURN(const std::optional<QuantizationError> error,
                          runner_.Join(index, worker));
    if (!error) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(const uint64_t digest,
                          DigestOf(plan_.steps[index], *error, outputs, worker.output));
    const absl::MutexLock lock(mutex_);
    unrecorded_[index] = {*error, digest};
    return absl::OkStatus();
  }

  void JoinSteps() {
    ShardFiles outputs = Outputs();
    Worker worker{MatrixReader(source_, *options_.converter), outputs};
    for (int64_t index = 0; index < std::ssize(plan_.steps) && !failed_; ++index) {
      if (kept_.contains(index)) continue;
      if (const absl::Status status = JoinStep(index, worker, outputs); !status.ok()) Note(status);
    }
  }

  void Work() {
    try {
      JoinSteps();
    } catch (const std::bad_alloc&) {
      Note(absl::ResourceExhaustedError("out of memory"));
    }
    const absl::MutexLock lock(mutex_);
    ++ended_;
  }

  // Syncing as it goes keeps the disk busy, and makes the entries worth having after a power cut.
  absl::Status Record(const JournalEntries& fresh) const {
    std::set<size_t> touched;
    for (const auto& [index, entry] : fresh)
      touched.insert(source_.places.at(plan_.steps[index].input.origin).shard);
    for (const size_t shard : touched) {
      if (options_.syncs) ABSL_RETURN_IF_ERROR(SyncShard(source_, workspace_, shard));
    }
    return workspace_.Record(fresh);
  }

  const Folder& source_;
  const Plan& plan_;
  const Places& places_;  // Of the outputs.
  const RewriteOptions& options_;
  const Workspace& workspace_;
  // More than there are cores, since each waits in turn for the disk and for the converter.
  const int threads_ = std::min(2 * UsableCores(), 16);
  StepRunner runner_;
  std::map<int64_t, QuantizationError> kept_;  // It does not change once the threads have started.
  std::atomic<int64_t> done_bytes_ = 0;
  std::atomic<bool> failed_ = false;

  absl::Mutex mutex_;
  JournalEntries unrecorded_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  int ended_ ABSL_GUARDED_BY(mutex_) = 0;
};

std::set<fs::path> OutputNames(const Folder& source, const RewriteOptions& options) {
  std::set<fs::path> names(source.other_files.begin(), source.other_files.end());
  for (const Shard& shard : source.shards) names.insert(shard.name);
  if (source.indexed) names.insert(kIndexName);
  if (options.card) names.insert(kCardName);
  names.insert(kConfigName);
  return names;
}

absl::Status FinishFiles(const Folder& source, const Plan& plan, const RewriteOptions& options,
                         const Workspace& workspace) {
  if (plan.calibration) ABSL_RETURN_IF_ERROR(plan.calibration->CheckUnchanged());
  for (size_t shard = 0; shard < source.shards.size(); ++shard) {
    // An input that was written in mid-run may have given a mixture of old and new weights.
    ABSL_RETURN_IF_ERROR(source.OpenShard(shard).status());
    if (options.syncs) ABSL_RETURN_IF_ERROR(SyncShard(source, workspace, shard));
  }
  for (const fs::path& name : source.other_files) {
    ABSL_RETURN_IF_ERROR(WriteWhole(workspace, name, files::ReadWhole(source.path / name)));
  }
  if (options.card) {
    ABSL_RETURN_IF_ERROR(WriteWhole(workspace, kCardName, absl::Cord(*options.card)));
  }
  if (source.indexed) {
    ABSL_RETURN_IF_ERROR(WriteWhole(workspace, kIndexName, absl::Cord(IndexText(source, plan))));
  }
  return WriteWhole(workspace, kConfigName, absl::Cord(plan.config_text));
}

}  // namespace

absl::StatusOr<std::string> Fingerprint(const Folder& source, const Plan& plan) {
  ABSL_ASSIGN_OR_RETURN(const OutputShards shards, LayOut(source, plan));
  return FingerprintOf(source, plan, shards.headers);
}

absl::StatusOr<int64_t> OutputBytes(const Folder& source, const Plan& plan) {
  ABSL_ASSIGN_OR_RETURN(const OutputShards shards, LayOut(source, plan));
  const int64_t index = source.indexed ? std::ssize(IndexText(source, plan)) : 0;
  return std::reduce(shards.sizes.begin(), shards.sizes.end()) + index +
         std::ssize(plan.config_text) + source.other_bytes;
}

absl::StatusOr<Rewritten> Rewrite(const Folder& source, const Plan& plan,
                                  const RewriteOptions& options) {
  const absl::Time start = absl::Now();
  ABSL_ASSIGN_OR_RETURN(std::string devices, options.converter->DeviceNames());
  ABSL_ASSIGN_OR_RETURN(const OutputShards shards, LayOut(source, plan));
  ABSL_ASSIGN_OR_RETURN(const Workspace workspace,
                        Workspace::Open(options.output, FingerprintOf(source, plan, shards.headers),
                                        OutputNames(source, options)));
  ABSL_RETURN_IF_ERROR(PrepareShards(source, shards, workspace));
  ABSL_ASSIGN_OR_RETURN(Rewritten rewritten,
                        Progress(source, plan, shards.places, options, workspace).Run());
  ABSL_RETURN_IF_ERROR(FinishFiles(source, plan, options, workspace));
  if (options.publishes) ABSL_RETURN_IF_ERROR(workspace.Publish());
  rewritten.where = std::move(devices);
  rewritten.elapsed = absl::Now() - start;
  return rewritten;
}

}  // namespace narrowcast::checkpoint
