#include "narrowcast/server/log/log.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"

namespace narrowcast::server {
namespace {

using Json = nlohmann::ordered_json;

std::string AsciiJson(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

// As logfmt has it: a value is quoted unless it is one plain word.
std::string TextValue(const Json& value) {
  const auto plain = [](char c) { return absl::ascii_isgraph(c) && c != '"' && c != '='; };
  const auto* const text = value.get_ptr<const std::string*>();
  return text != nullptr && !text->empty() && std::ranges::all_of(*text, plain) ? *text
                                                                                : AsciiJson(value);
}

std::string FormatLine(LogFormat format, LogLevel level, std::string_view message,
                       const Json& fields) {
  const std::string time = absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", absl::Now(), {});
  const std::string_view level_name = kLogLevelNames[static_cast<size_t>(level)];
  if (format == LogFormat::kJson) {
    Json line = {{"time", time}, {"level", level_name}, {"message", message}};
    line.update(fields);
    return AsciiJson(line) + '\n';
  }
  const std::string quoted = AsciiJson(message);
  std::string line =
      absl::StrCat(time, " [", level_name, "] ", quoted.substr(1, quoted.size() - 2));
  for (const auto& [name, value] : fields.items()) {
    absl::StrAppend(&line, " ", name, "=", TextValue(value));
  }
  return line + '\n';
}

// It lives, with its thread, for the rest of the process.
class Logger final : public absl::LogSink {
 public:
  Logger(LogLevel least, LogFormat format) : least_(least), format_(format) {
    std::thread(&Logger::WriteLines, this).detach();
  }

  bool Wants(LogLevel level) const { return level >= least_; }
  int64_t dropped() const { return dropped_; }

  void Add(const std::string& kind, LogLevel level, std::string_view message,
           const LogFields& fields) {
    const std::optional<int64_t> skipped = TakeAllowance(kind);
    if (!skipped) return;
    Json object = Json::object();
    for (const auto& [name, value] : fields) {
      std::visit([&](const auto& held) { object[name] = held; }, value);
    }
    if (*skipped > 0) object["similar_lines_dropped"] = *skipped;
    const std::string line = FormatLine(format_, level, message, object);
    const absl::MutexLock lock(mutex_);
    if (unwritten_.size() + line.size() > kMostUnwrittenBytes) {
      ++dropped_;
    } else {
      unwritten_ += line;
    }
  }

  // Abseil itself prints a fatal message, since the process ends before this thread could.
  void Send(const absl::LogEntry& entry) override {
    if (entry.log_severity() == absl::LogSeverity::kFatal) return;
    const auto level = static_cast<LogLevel>(static_cast<int>(entry.log_severity()) + 1);
    if (!Wants(level)) return;
    Add(absl::StrCat(entry.source_filename(), entry.source_line()), level, entry.text_message(),
        {});
  }

  void Flush() override {
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(this, &Logger::IsIdle), absl::Seconds(1));
  }

 private:
  static constexpr double kLinesPerSecond = 10;
  static constexpr double kBurstLines = 100;
  static constexpr size_t kMostUnwrittenBytes = size_t{1} << 20;

  struct Allowance {
    double lines = kBurstLines;
    absl::Time counted = absl::Now();
    int64_t skipped = 0;
  };

  // Nothing if this line is over the limit, and otherwise how many were since the last.
  std::optional<int64_t> TakeAllowance(const std::string& kind) {
    const absl::MutexLock lock(mutex_);
    Allowance& allowance = allowances_[kind];
    const absl::Time now = absl::Now();
    const double seconds = absl::ToDoubleSeconds(now - std::exchange(allowance.counted, now));
    allowance.lines = std::clamp(allowance.lines + seconds * kLinesPerSecond, 0.0, kBurstLines);
    if (allowance.lines >= 1) {
      --allowance.lines;
      return std::exchange(allowance.skipped, 0);
    }
    ++allowance.skipped;
    ++dropped_;
    return std::nullopt;
  }

  bool HasLines() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !unwritten_.empty(); }
  bool IsIdle() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !HasLines() && !writing_; }

  [[noreturn]] void WriteLines() {
    while (true) {
      mutex_.LockWhen(absl::Condition(this, &Logger::HasLines));
      const std::string lines = std::exchange(unwritten_, {});
      writing_ = true;
      mutex_.unlock();
      std::fwrite(lines.data(), 1, lines.size(), stderr);
      const absl::MutexLock lock(mutex_);
      writing_ = false;
    }
  }

  const LogLevel least_;
  const LogFormat format_;
  std::atomic<int64_t> dropped_ = 0;

  absl::Mutex mutex_;
  std::map<std::string, Allowance> allowances_ ABSL_GUARDED_BY(mutex_);
  std::string unwritten_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
};

// Set before any other thread starts.
Logger* logger = nullptr;

}  // namespace

void StartLogging(LogLevel least, LogFormat format) {
  logger = new Logger(least, format);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(logger);
}

void FlushLog() {
  if (logger != nullptr) logger->Flush();
}

bool IsLogged(LogLevel level) { return logger != nullptr && logger->Wants(level); }

void Log(LogLevel level, std::string_view event, const LogFields& fields) {
  if (IsLogged(level)) logger->Add(std::string(event), level, event, fields);
}

int64_t DroppedLogLines() { return logger == nullptr ? 0 : logger->dropped(); }

}  // namespace narrowcast::server
