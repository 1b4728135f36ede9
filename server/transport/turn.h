// The work that one event sets off, all done on the thread that saw the event.
//
// A call passes through several callbacks. Handing each to another thread costs a wake-up and a
// cold cache, so they queue here instead. A later stage runs only when the earlier ones are empty:
// the replies to many calls then leave in one write, and their requests make one batch.
#pragma once

#include <cstdint>

#include "absl/functional/any_invocable.h"

namespace narrowcast::server {

class Turn {
 public:
  enum class Stage : uint8_t {
    kCallback,
    kWrite,
    kRead,
    kSlow,  // May block, since no other work then waits for this thread.
  };

  // Within another turn, this does nothing. Otherwise the work runs as it goes out of scope.
  Turn();
  ~Turn();
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  static bool active();
  // Outside a turn, it runs the work at once, in a new one.
  static void Add(Stage stage, absl::AnyInvocable<void()> work);
  static bool Has(Stage stage);

 private:
  bool outermost_;
};

}  // namespace narrowcast::server
