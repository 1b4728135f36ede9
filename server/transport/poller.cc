#include "narrowcast/server/transport/poller.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <utility>

#include "absl/log/check.h"
#include "narrowcast/kernels/status.h"

namespace narrowcast::server {

absl::StatusOr<std::unique_ptr<Poller>> Poller::Start(int threads,
                                                      std::shared_ptr<ee::EventEngine> stock) {
  std::unique_ptr<Poller> poller(new Poller(std::move(stock)));
  epoll_event stop{.events = EPOLLIN};
  if (epoll_ctl(poller->readers_.get(), EPOLL_CTL_ADD, poller->stop_.get(), &stop) != 0) {
    return absl::ErrnoToStatus(errno, "cannot make an epoll set");
  }
  ABSL_RETURN_IF_ERROR(poller->AwaitWriters());
  while (threads-- > 0) poller->threads_.emplace_back(&Poller::Poll, poller.get());
  return poller;
}

Poller::Poller(std::shared_ptr<ee::EventEngine> stock)
    : stock_(std::move(stock)),
      readers_(epoll_create1(EPOLL_CLOEXEC)),
      writers_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

Poller::~Poller() { eventfd_write(stop_.get(), 1); }

absl::Status Poller::Await(Watch& watch, absl::AnyInvocable<void()> then) const {
  const bool reads = watch.until_ == Watch::Until::kReadable;
  const int socket = watch.socket_;
  epoll_event event{.events = (reads ? EPOLLIN : EPOLLOUT) | EPOLLONESHOT, .data = {.ptr = &watch}};
  watch.then_ = std::move(then);
  const int change = watch.registered_.exchange(true) ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  if (epoll_ctl((reads ? readers_ : writers_).get(), change, socket, &event) == 0) {
    return absl::OkStatus();
  }
  const absl::Status status = absl::ErrnoToStatus(errno, "epoll_ctl");
  watch.then_ = nullptr;
  return status;
}

void Poller::Post(Turn::Stage stage, absl::AnyInvocable<void()> work) const {
  Turn::active() ? Turn::Add(stage, std::move(work)) : PostElsewhere(std::move(work));
}

void Poller::PostElsewhere(absl::AnyInvocable<void()> work) const {
  stock_->Run(
      [work = std::move(work)]() mutable { Turn::Add(Turn::Stage::kCallback, std::move(work)); });
}

void Poller::Notify(Watch& watch) {
  CHECK(watch.registered_);
  Turn::Add(Turn::Stage::kCallback, std::move(watch.then_));
}

absl::Status Poller::AwaitWriters() {
  return Await(any_writer_, [this] {
    epoll_event event{};
    const bool ready = epoll_wait(writers_.get(), &event, 1, 0) == 1;
    CHECK_OK(AwaitWriters());  // Changing an entry takes no memory.
    if (ready) Notify(*static_cast<Watch*>(event.data.ptr));
  });
}

void Poller::Poll() {
  while (true) {
    epoll_event event{};
    ++idle_threads_;
    const bool ready = epoll_wait(readers_.get(), &event, 1, -1) == 1;
    --idle_threads_;
    if (!ready) continue;  // A signal.
    if (event.data.ptr == nullptr) return;
    Notify(*static_cast<Watch*>(event.data.ptr));
  }
}

}  // namespace narrowcast::server
