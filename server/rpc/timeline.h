// Where one request's time went, for the log. Not thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "absl/time/clock.h"
#include "narrowcast/server/log/log.h"

namespace narrowcast::server {

class Timeline {
 public:
  enum class Stage : uint8_t {
    kWait,  // For its turn to be read, and for its output's memory.
    kReceive,
    kQueue,  // For a lane.
    kConvert,
    kSend,
  };

  // Ends the stage that it was in, which at first is kWait.
  void Enter(Stage stage) {
    const absl::Time now = absl::Now();
    spent_[static_cast<size_t>(stage_)] += now - entered_;
    stage_ = stage;
    entered_ = now;
  }
  // Brings the present stage's time up to now.
  void Update() { Enter(stage_); }

  // The batcher alone knows when a request got its lane, so time counts as kQueue until this is
  // called, once the request is converted.
  void SplitQueueTime(absl::Duration queued) {
    Update();
    absl::Duration& both = spent_[static_cast<size_t>(Stage::kQueue)];
    spent_[static_cast<size_t>(Stage::kConvert)] += both - std::min(queued, both);
    both = std::min(queued, both);
  }

  absl::Duration spent(Stage stage) const { return spent_[static_cast<size_t>(stage)]; }
  absl::Duration total() const {
    absl::Duration sum;
    for (const absl::Duration part : spent_) sum += part;
    return sum;
  }

  void Describe(LogFields& fields) const {
    for (size_t i = 0; i < kNames.size(); ++i)
      fields.emplace_back(kNames[i], Milliseconds(spent_[i]));
  }

 private:
  static constexpr std::array<std::string_view, 5> kNames = {"wait_ms", "receive_ms", "queue_ms",
                                                             "convert_ms", "send_ms"};

  Stage stage_ = Stage::kWait;
  absl::Time entered_ = absl::Now();
  std::array<absl::Duration, kNames.size()> spent_{};
};

}  // namespace narrowcast::server
