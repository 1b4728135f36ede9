// Tells ThreadSanitizer of the locking inside the prebuilt Abseil, which it cannot see. Each
// function here takes the place of Abseil's own, and calls it.
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <csignal>

#include "absl/synchronization/blocking_counter.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace {

// Abseil's version of the function that calls this.
template <typename Function>
[[gnu::noinline]] Function* Original() {
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

struct Question {
  absl::Mutex* mutex;
  const absl::Condition* condition;
};

// Abseil asks under the lock, on the thread that waits or on one that unlocks.
[[gnu::no_sanitize("thread")]] bool Ask(void* argument) {
  const auto* const question = static_cast<const Question*>(argument);
  __tsan_acquire(question->mutex);
  const bool holds = question->condition->Eval();
  __tsan_release(question->mutex);
  return holds;
}

}  // namespace

namespace absl {
ABSL_NAMESPACE_BEGIN

using synchronization_internal::KernelTimeout;

#ifdef ABSL_HAVE_THREAD_SANITIZER
// In every other build the header has this inline, and empty.
void Mutex::Dtor() {}
#endif

[[gnu::noinline]] void Mutex::lock() {
  static auto* const original = Original<void(Mutex*)>();
  original(this);
  __tsan_acquire(this);
}

[[gnu::noinline]] void Mutex::unlock() {
  static auto* const original = Original<void(Mutex*)>();
  __tsan_release(this);
  original(this);
}

[[gnu::noinline]] void Mutex::lock_shared() {
  static auto* const original = Original<void(Mutex*)>();
  original(this);
  __tsan_acquire(this);
}

[[gnu::noinline]] void Mutex::unlock_shared() {
  static auto* const original = Original<void(Mutex*)>();
  __tsan_release(this);
  original(this);
}

[[gnu::noinline]] bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool write) {
  static auto* const original = Original<bool(Mutex*, const Condition&, KernelTimeout, bool)>();
  Question question{this, &cond};
  __tsan_release(this);
  const bool result = original(this, Condition(Ask, static_cast<void*>(&question)), t, write);
  __tsan_acquire(this);
  return result;
}

[[gnu::noinline]] bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  static auto* const original = Original<bool(Mutex*, const Condition&, KernelTimeout)>();
  Question question{this, &cond};
  __tsan_release(this);
  const bool result = original(this, Condition(Ask, static_cast<void*>(&question)), t);
  __tsan_acquire(this);
  return result;
}

[[gnu::noinline]] bool CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  static auto* const original = Original<bool(CondVar*, Mutex*, KernelTimeout)>();
  __tsan_release(mutex);
  const bool result = original(this, mutex, t);
  __tsan_acquire(mutex);
  return result;
}

// A wait that comes after the notification takes no lock.
[[gnu::noinline]] void Notification::Notify() {
  static auto* const original = Original<void(Notification*)>();
  __tsan_release(this);
  original(this);
}

[[gnu::noinline]] void Notification::WaitForNotification() const {
  static auto* const original = Original<void(const Notification*)>();
  original(this);
  __tsan_acquire(const_cast<Notification*>(this));
}

[[gnu::noinline]] bool BlockingCounter::DecrementCount() {
  static auto* const original = Original<bool(BlockingCounter*)>();
  __tsan_release(this);
  return original(this);
}

[[gnu::noinline]] void BlockingCounter::Wait() {
  static auto* const original = Original<void(BlockingCounter*)>();
  // ThreadSanitizer would hold Ctrl-C back until this wait ends, so another thread must take it.
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  pthread_sigmask(SIG_BLOCK, &interrupt, nullptr);
  original(this);
  pthread_sigmask(SIG_UNBLOCK, &interrupt, nullptr);
  __tsan_acquire(this);
}

ABSL_NAMESPACE_END
}  // namespace absl

// gRPC hands buffers between threads through atomics, which cannot be seen either.
extern "C" const char* __tsan_default_options() { return "ignore_interceptors_accesses=1"; }

// So it does with its own operations, the last reference to a slice, a GOAWAY's text, and a new
// reactor that is cancelled.
extern "C" const char* __tsan_default_suppressions() {
  return "race:grpc::internal::CallOpSet*FinalizeResult\n"
         "race:grpc::internal::CallbackWithSuccessTag::Set\n"
         "race:CordRepExternalImpl\n"
         "race:NewSliceRefcount::Destroy\n"
         "race:GracefulGoaway\n"
         "race_top:OnCancel\n"
         "race_top:Cancellation\n";
}
