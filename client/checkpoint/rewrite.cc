#include "narrowcast/client/checkpoint/rewrite.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>

#include "absl/crc/crc32c.h"
#include "narrowcast/engine/byte_count.h"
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
    std::ranges::copy(step.outputs, std::back_inserter(headers[step.input->shard].entries));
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
    for (files::SafetensorsEntry& output : step.outputs) output.offset = offsets[output.name];
  }
  return texts;
}

// Changes if the weights or anything that is done to them has.
std::string Fingerprint(const Source& source, const Plan& plan,
                        const std::vector<std::string>& headers) {
  absl::crc32c_t crc = absl::ComputeCrc32c(absl::StrCat(source.folder.string(), plan.config_text));
  for (size_t i = 0; i < headers.size(); ++i) {
    struct stat status{};
    fstat(source.shards[i].file.descriptor(), &status);
    crc = absl::ExtendCrc32c(crc, absl::StrCat(headers[i], status.st_size, " ",
                                               status.st_mtim.tv_sec, " ", status.st_mtim.tv_nsec));
  }
  for (const Step& step : plan.steps) crc = absl::ExtendCrc32c(crc, Name(step.rule));
  return absl::StrCat("narrowcast-journal-1-", crc);
}

std::string IndexText(const Source& source, const Plan& plan) {
  files::Json index;
  int64_t total = 0;
  for (const Step& step : plan.steps) {
    for (const files::SafetensorsEntry& output : step.outputs) {
      index["weight_map"][output.name] = source.shards[step.input->shard].name;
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

// Runs the steps on several threads, while this one syncs the shards and writes the journal.
class Progress {
 public:
  Progress(const Source& source, const Plan& plan, const RewriteOptions& options,
           const Workspace& workspace, const std::vector<File>& shards)
      : source_(source),
        plan_(plan),
        options_(options),
        workspace_(workspace),
        shards_(shards),
        runner_(source, plan, *options.converter, [this](int64_t bytes) {
          done_bytes_ += bytes;
          return !failed_;
        }) {}

  absl::StatusOr<StepResults> Run() {
    StepResults results = workspace_.earlier();
    double total_bytes = 1;
    for (int64_t step = 0; step < std::ssize(plan_.steps); ++step) {
      total_bytes += static_cast<double>(plan_.steps[step].input->bytes);
      if (results.contains(step)) done_bytes_ += plan_.steps[step].input->bytes;
    }
    std::vector<std::jthread> threads(options_.threads);
    for (std::jthread& thread : threads) thread = std::jthread([this] { Work(); });
    for (bool last = false; !last;) {
      absl::ReleasableMutexLock lock(mutex_);
      last = mutex_.AwaitWithTimeout(absl::Condition(this, &Progress::AllEnded),
                                     absl::Milliseconds(200));
      StepResults fresh = std::exchange(unrecorded_, {});
      lock.Release();
      Note(Record(fresh));
      results.merge(fresh);
      if (options_.on_progress)
        options_.on_progress(static_cast<double>(done_bytes_) / total_bytes);
    }
    const absl::MutexLock lock(mutex_);
    if (!status_.ok()) return status_;
    return results;
  }

 private:
  bool AllEnded() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return ended_ == options_.threads; }

  void Note(const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    status_.Update(status);
    failed_ = !status_.ok();
  }

  void Work() {
    PieceBuffers buffers(source_);
    for (int64_t index = 0; index < std::ssize(plan_.steps) && !failed_; ++index) {
      if (workspace_.earlier().contains(index)) continue;
      const Step& step = plan_.steps[index];
      const auto error = runner_.Join(step, shards_[step.input->shard], buffers);
      if (!error.ok()) {
        Note(Prefixed(error.status(), "tensor ", files::Quoted(step.input->name), ": "));
      } else if (const std::optional<QuantizationError>& result = *error) {
        const absl::MutexLock lock(mutex_);
        unrecorded_[index] = *result;
      }
    }
    const absl::MutexLock lock(mutex_);
    ++ended_;
  }

  absl::Status Record(const StepResults& fresh) const {
    std::set<size_t> touched;
    for (const auto& [index, error] : fresh) touched.insert(plan_.steps[index].input->shard);
    for (const size_t shard : touched) NARROWCAST_RETURN_IF_ERROR(shards_[shard].Sync());
    return workspace_.Record(fresh);
  }

  const Source& source_;
  const Plan& plan_;
  const RewriteOptions& options_;
  const Workspace& workspace_;
  const std::vector<File>& shards_;
  StepRunner runner_;
  std::atomic<int64_t> done_bytes_ = 0;
  std::atomic<bool> failed_ = false;

  absl::Mutex mutex_;
  StepResults unrecorded_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  int ended_ ABSL_GUARDED_BY(mutex_) = 0;
};

absl::StatusOr<StepResults> WriteFiles(const Source& source, const Plan& plan,
                                       const std::vector<std::string>& headers,
                                       const RewriteOptions& options, const Workspace& workspace) {
  std::vector<File> shards;
  for (const Shard& shard : source.shards) {
    absl::StatusOr<File> file = workspace.OpenFile(shard.name);
    if (!file.ok()) return file.status();
    NARROWCAST_RETURN_IF_ERROR(file->WriteAt(0, absl::Cord(headers[shards.size()])));
    shards.push_back(*std::move(file));
  }
  absl::StatusOr<StepResults> results = Progress(source, plan, options, workspace, shards).Run();
  if (!results.ok()) return results;
  for (const File& shard : shards) NARROWCAST_RETURN_IF_ERROR(shard.Sync());
  for (const fs::path& name : source.other_files) {
    NARROWCAST_RETURN_IF_ERROR(WriteWhole(workspace, name, files::ReadWhole(source.folder / name)));
  }
  if (source.indexed)
    NARROWCAST_RETURN_IF_ERROR(
        WriteWhole(workspace, kIndexName, absl::Cord(IndexText(source, plan))));
  NARROWCAST_RETURN_IF_ERROR(WriteWhole(workspace, kConfigName, absl::Cord(plan.config_text)));
  return results;
}

}  // namespace

absl::StatusOr<Rewritten> Rewrite(const Source& source, Plan plan, const RewriteOptions& options) {
  const absl::StatusOr<std::vector<std::string>> headers = LayOut(source, plan);
  if (!headers.ok()) return headers.status();
  const absl::StatusOr<Workspace> workspace =
      Workspace::Open(options.output, Fingerprint(source, plan, *headers));
  if (!workspace.ok()) return workspace.status();
  absl::StatusOr<StepResults> results =
      workspace->complete() ? workspace->earlier()
                            : WriteFiles(source, plan, *headers, options, *workspace);
  if (!results.ok()) return results.status();
  NARROWCAST_RETURN_IF_ERROR(workspace->Publish());
  return Rewritten{.results = *std::move(results),
                   .resumed_steps = std::ssize(workspace->earlier())};
}

}  // namespace narrowcast::checkpoint
