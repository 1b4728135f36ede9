#include "narrowcast/checkpoint/folder/rewrite.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>

#include "absl/crc/crc32c.h"
#include "narrowcast/engine/byte_count.h"
#include "narrowcast/engine/process_limits.h"
#include "narrowcast/engine/version.h"
#include "narrowcast/kernels/names.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::checkpoint {
namespace {

namespace fs = std::filesystem;
using files::File;

// Gives each step's outputs their offsets, and returns each shard's header.
absl::StatusOr<std::vector<std::string>> LayOut(const Source& source, Plan& plan) {
  std::vector<files::SafetensorsHeader> headers(source.shards.size());
  for (const Step& step : plan.steps) {
    std::ranges::copy(step.output.components,
                      std::back_inserter(headers[step.input.shard].entries));
  }
  std::vector<std::string> texts;
  std::map<std::string, int64_t> offsets;
  for (files::SafetensorsHeader& header : headers) {
    header.metadata = source.shards[texts.size()].header.metadata;
    header.metadata.emplace("format", "pt");
    absl::StatusOr<std::string> text = files::LayOutSafetensors(header);
    if (!text.ok()) return text.status();
    texts.push_back(*std::move(text));
    for (const files::SafetensorsEntry& entry : header.entries) {
      if (!offsets.emplace(entry.name, entry.offset).second) {
        return Invalid("two tensors would be named ", files::Quoted(entry.name));
      }
    }
  }
  for (Step& step : plan.steps) {
    for (Component& output : step.output.components) output.offset = offsets[output.name];
  }
  return texts;
}

// Changes if the weights or anything that is done to them has. Another release may round otherwise.
std::string Fingerprint(const Source& source, const Plan& plan,
                        const std::vector<std::string>& headers) {
  absl::crc32c_t crc = absl::ComputeCrc32c(absl::StrCat(source.folder.string(), plan.config_text));
  for (size_t i = 0; i < headers.size(); ++i) {
    crc = absl::ExtendCrc32c(crc, absl::StrCat(headers[i], source.shards[i].stamp));
  }
  for (const Step& step : plan.steps) {
    if (step.scheme)
      crc = absl::ExtendCrc32c(crc, absl::StrCat(Name(step.scheme->rule), step.scheme->search));
  }
  if (plan.calibration) crc = absl::ExtendCrc32c(crc, plan.calibration->stamp());
  return absl::StrCat("narrowcast-", kVersion, "-journal-", crc);
}

std::string IndexText(const Source& source, const Plan& plan) {
  files::Json index;
  int64_t total = 0;
  for (const Step& step : plan.steps) {
    for (const Component& output : step.output.components) {
      index["weight_map"][output.name] = source.shards[step.input.shard].name;
      total += output.bytes;
    }
  }
  index["metadata"]["total_size"] = total;
  return files::Dump(index, 2) + '\n';
}

absl::Status WriteWhole(const Workspace& workspace, const fs::path& name,
                        const absl::StatusOr<absl::Cord>& data) {
  const absl::StatusOr<File> file = data.ok() ? workspace.OpenFile(name) : data.status();
  if (!file.ok()) return file.status();
  if (ftruncate(file->descriptor(), 0) != 0) return file->Error("write");
  NARROWCAST_RETURN_IF_ERROR(file->Write(*data));
  return file->Sync();
}

// Gives each shard its header and its size, whatever an earlier run has left of it.
absl::Status PrepareShards(const Source& source, const Plan& plan,
                           const std::vector<std::string>& headers, const Workspace& workspace) {
  std::vector<int64_t> data_bytes(headers.size());
  for (const Step& step : plan.steps) {
    for (const auto& output : step.output.components) data_bytes[step.input.shard] += output.bytes;
  }
  for (size_t i = 0; i < headers.size(); ++i) {
    const absl::StatusOr<File> file = workspace.OpenFile(source.shards[i].name);
    if (!file.ok()) return file.status();
    NARROWCAST_RETURN_IF_ERROR(file->WriteAt(0, absl::Cord(headers[i])));
    if (ftruncate(file->descriptor(), std::ssize(headers[i]) + data_bytes[i]) != 0) {
      return file->Error("write");
    }
  }
  return absl::OkStatus();
}

absl::Status SyncShard(const Source& source, const Workspace& workspace, size_t shard) {
  const absl::StatusOr<File> file = workspace.OpenFile(source.shards[shard].name);
  return file.ok() ? file->Sync() : file.status();
}

// Runs the steps on several threads, while this one syncs the shards and writes the journal.
class Progress {
 public:
  Progress(const Source& source, const Plan& plan, const RewriteOptions& options,
           const Workspace& workspace)
      : source_(source),
        plan_(plan),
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

  absl::StatusOr<const File*> OutputOf(const Step& step, OpenShard& open) const {
    const size_t shard = step.input.shard;
    return open.Get(shard, [&] { return workspace_.OpenFile(source_.shards[shard].name); });
  }

  // A step whose bytes cannot be read back, or are not what was written, is done again.
  void KeepIntactSteps() {
    PieceBuffer buffer;
    OpenShard open;
    for (const auto& [index, entry] : workspace_.earlier()) {
      if (index < 0 || index >= std::ssize(plan_.steps)) continue;
      const Step& step = plan_.steps[index];
      const absl::StatusOr<const File*> shard = OutputOf(step, open);
      const absl::StatusOr<uint64_t> digest =
          shard.ok() ? DigestOf(step, entry.error, **shard, buffer) : shard.status();
      if (!digest.ok() || *digest != entry.digest) continue;
      kept_[index] = entry.error;
      done_bytes_ += step.input.bytes;
    }
  }

  absl::Status JoinStep(int64_t index, Worker& worker) {
    const Step& step = plan_.steps[index];
    const absl::StatusOr<const File*> shard = OutputOf(step, worker.output_shard);
    if (!shard.ok()) return shard.status();
    const absl::StatusOr<std::optional<QuantizationError>> error =
        runner_.Join(index, **shard, worker);
    if (!error.ok() || !error->has_value()) return error.status();
    const absl::StatusOr<uint64_t> digest = DigestOf(step, **error, **shard, worker.output);
    const absl::MutexLock lock(mutex_);
    if (digest.ok()) unrecorded_[index] = {**error, *digest};
    return digest.status();
  }

  void Work() {
    Worker worker{MatrixReader(source_, *options_.converter)};
    for (int64_t index = 0; index < std::ssize(plan_.steps) && !failed_; ++index) {
      if (kept_.contains(index)) continue;
      const absl::Status status = JoinStep(index, worker);
      if (status.ok()) continue;
      Note(Prefixed(status, "tensor ", files::Quoted(plan_.steps[index].input.name), ": "));
    }
    const absl::MutexLock lock(mutex_);
    ++ended_;
  }

  // Syncing as it goes keeps the disk busy, and makes the entries worth having after a power cut.
  absl::Status Record(const JournalEntries& fresh) const {
    std::set<size_t> touched;
    for (const auto& [index, entry] : fresh) touched.insert(plan_.steps[index].input.shard);
    for (const size_t shard : touched) {
      NARROWCAST_RETURN_IF_ERROR(SyncShard(source_, workspace_, shard));
    }
    return workspace_.Record(fresh);
  }

  const Source& source_;
  const Plan& plan_;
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

std::set<fs::path> OutputNames(const Source& source) {
  std::set<fs::path> names(source.other_files.begin(), source.other_files.end());
  for (const Shard& shard : source.shards) names.insert(shard.name);
  if (source.indexed) names.insert(kIndexName);
  names.insert(kConfigName);
  return names;
}

absl::Status FinishFiles(const Source& source, const Plan& plan, const Workspace& workspace) {
  if (plan.calibration) NARROWCAST_RETURN_IF_ERROR(plan.calibration->CheckUnchanged());
  for (size_t shard = 0; shard < source.shards.size(); ++shard) {
    // An input that was written in mid-run may have given a mixture of old and new weights.
    NARROWCAST_RETURN_IF_ERROR(source.OpenShard(shard).status());
    NARROWCAST_RETURN_IF_ERROR(SyncShard(source, workspace, shard));
  }
  for (const fs::path& name : source.other_files) {
    NARROWCAST_RETURN_IF_ERROR(WriteWhole(workspace, name, files::ReadWhole(source.folder / name)));
  }
  if (source.indexed) {
    NARROWCAST_RETURN_IF_ERROR(
        WriteWhole(workspace, kIndexName, absl::Cord(IndexText(source, plan))));
  }
  return WriteWhole(workspace, kConfigName, absl::Cord(plan.config_text));
}

}  // namespace

absl::StatusOr<Rewritten> Rewrite(const Source& source, Plan& plan, const RewriteOptions& options) {
  const absl::StatusOr<std::vector<std::string>> headers = LayOut(source, plan);
  if (!headers.ok()) return headers.status();
  const absl::StatusOr<Workspace> workspace =
      Workspace::Open(options.output, Fingerprint(source, plan, *headers), OutputNames(source));
  if (!workspace.ok()) return workspace.status();
  NARROWCAST_RETURN_IF_ERROR(PrepareShards(source, plan, *headers, *workspace));
  absl::StatusOr<Rewritten> rewritten = Progress(source, plan, options, *workspace).Run();
  if (!rewritten.ok()) return rewritten;
  NARROWCAST_RETURN_IF_ERROR(FinishFiles(source, plan, *workspace));
  NARROWCAST_RETURN_IF_ERROR(workspace->Publish());
  return rewritten;
}

}  // namespace narrowcast::checkpoint
