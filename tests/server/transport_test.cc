#include <sys/socket.h>

#include <future>
#include <random>
#include <semaphore>

#include "narrowcast/server/transport/socket_endpoint.h"
#include "narrowcast/tests/support/matchers.h"

namespace narrowcast::test {
namespace {

using namespace server;
using Stage = Turn::Stage;
using Endpoint = std::unique_ptr<ee::EventEngine::Endpoint>;

TEST(TurnTest, ALaterStageRunsOnlyWhenTheEarlierOnesAreEmpty) {
  std::string order;
  {
    const Turn turn;
    Turn::Add(Stage::kSlow, [&] {
      order += "slow ";
      Turn::Add(Stage::kSlow, [&] { order += "last"; });
      Turn::Add(Stage::kWrite, [&] { order += "reply "; });
    });
    Turn::Add(Stage::kRead, [&] { order += "read "; });
    Turn::Add(Stage::kWrite, [&] { order += "write "; });
    Turn::Add(Stage::kCallback, [&] {
      order += "first ";
      const Turn inner;
      Turn::Add(Stage::kCallback, [&] { order += "third "; });
    });
    Turn::Add(Stage::kCallback, [&] { order += "second "; });
    EXPECT_EQ(order, "");
  }
  EXPECT_EQ(order, "first second third write read slow reply last");
  EXPECT_FALSE(Turn::active());
}

// Two ends of one connection, on two threads, with a pool that a large message overflows.
class SocketTest : public testing::Test {
 protected:
  SocketTest() {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    const Sockets sockets{*poller_, *pool_, std::make_shared<Peers>(budget_, 2)};
    near_ = MakeSocketEndpoint(Descriptor(ends[0]), "near", nullptr, sockets);
    far_ = MakeSocketEndpoint(Descriptor(ends[1]), "far", nullptr, sockets);
  }

  // In a turn of the poller's, since a thread that reads must end before the pool does.
  static std::future<absl::Status> Read(
      const Endpoint& end, ee::SliceBuffer& into, absl::AnyInvocable<void()> then = [] {}) {
    std::promise<absl::Status> done;
    std::future<absl::Status> result = done.get_future();
    const Turn turn;
    Turn::Add(Stage::kSlow, [] {});
    end->Read(
        [done = std::move(done), then = std::move(then)](const absl::Status& status) mutable {
          then();
          done.set_value(status);
        },
        &into, {});
    return result;
  }

  static std::future<absl::Status> Write(const Endpoint& end, ee::SliceBuffer& data) {
    std::promise<absl::Status> done;
    std::future<absl::Status> result = done.get_future();
    end->Write(
        [done = std::move(done)](const absl::Status& status) mutable { done.set_value(status); },
        &data, {});
    return result;
  }

  static std::string Text(ee::SliceBuffer& slices) {
    std::string text;
    for (size_t i = 0; i < slices.Count(); ++i) text += slices.RefSlice(i).as_string_view();
    return text;
  }

  bool InPool(const ee::Slice& slice) const {
    const std::span<uint8_t> memory = pool_->memory();
    return slice.begin() >= memory.data() && slice.end() <= memory.data() + memory.size();
  }

  static ee::SliceBuffer Slices(const std::string& text) {
    ee::SliceBuffer slices;
    slices.Append(ee::Slice::FromCopiedString(text));
    return slices;
  }

  std::shared_ptr<Budget> budget_ = std::make_shared<Budget>(Budget::Options{
      .limit_bytes = 1 << 30, .max_message_bytes = 1 << 20, .transfer_timeout = absl::Hours(1)});
  std::unique_ptr<ReceivePool> pool_ = ReceivePool::Map(24 * ReceivePool::kBlockBytes).value();
  std::unique_ptr<Poller> poller_ = Poller::Start(2, ee::CreateEventEngine()).value();
  Endpoint near_;
  Endpoint far_;
};

TEST_F(SocketTest, BytesArriveInOrderHoweverTheyAreSlicedAndWhereverTheyAreReadTo) {
  std::mt19937 random(1);
  for (const int slices : {1, 2, 100, 5000}) {
    ee::SliceBuffer outgoing;
    for (int i = 0; i < slices; ++i) {
      std::string part(1 + random() % (i % 50 == 0 ? 300'000 : 40), '\0');
      std::ranges::generate(part, [&] { return static_cast<char>(random()); });
      outgoing.AppendIndexed(ee::Slice::FromCopiedString(part));
    }
    const std::string sent = Text(outgoing);
    std::future<absl::Status> written = Write(near_, outgoing);
    ee::SliceBuffer incoming;
    while (incoming.Length() < sent.size()) ASSERT_THAT(Read(far_, incoming).get(), IsOk());
    EXPECT_THAT(written.get(), IsOk());
    EXPECT_TRUE(Text(incoming) == sent) << slices << " slices";
  }
}

TEST_F(SocketTest, ThePoolsBlocksAreUsedAgain) {
  const std::string block(ReceivePool::kBlockBytes, 'x');
  size_t pooled = 0;
  for (int i = 0; i < 200; ++i) {
    ee::SliceBuffer outgoing = Slices(block);
    std::future<absl::Status> written = Write(near_, outgoing);
    ee::SliceBuffer incoming;
    while (incoming.Length() < block.size()) ASSERT_THAT(Read(far_, incoming).get(), IsOk());
    ASSERT_THAT(written.get(), IsOk());
    while (incoming.Count() > 0) {
      if (const ee::Slice slice = incoming.TakeFirst(); InPool(slice)) pooled += slice.size();
    }
  }
  EXPECT_GT(pooled, 100 * block.size());  // A short read is copied out.
  EXPECT_EQ(budget_->usage().bytes, 0);
}

TEST_F(SocketTest, ATrickleIsChargedForLittleMoreThanItsBytes) {
  ee::SliceBuffer incoming;
  for (int i = 0; i < 500; ++i) {
    ee::SliceBuffer outgoing = Slices(std::string(1000, 'x'));
    ASSERT_THAT(Write(near_, outgoing).get(), IsOk());
    ASSERT_THAT(Read(far_, incoming).get(), IsOk());
  }
  EXPECT_THAT(budget_->usage().bytes, testing::AllOf(testing::Ge(500'000), testing::Lt(700'000)));
}

TEST_F(SocketTest, AnErrorKeepsTheSystemsReason) {
  ee::SliceBuffer unread = Slices("unread");
  ASSERT_THAT(Write(near_, unread).get(), IsOk());
  far_.reset();
  ee::SliceBuffer late = Slices("late");
  EXPECT_THAT(Write(near_, late).get(), FailsWith(absl::StatusCode::kUnavailable, "Broken pipe"));
}

TEST_F(SocketTest, ClosingEitherEndFailsTheReadAndTheWriteThatWait) {
  ee::SliceBuffer near_in;
  ee::SliceBuffer out = Slices(std::string(size_t{16} << 20, 'x'));
  std::future<absl::Status> read = Read(near_, near_in);
  std::future<absl::Status> written = Write(near_, out);
  ee::SliceBuffer far_in;
  ASSERT_THAT(Read(far_, far_in).get(), IsOk());
  near_.reset();
  const auto closed = FailsWith(absl::StatusCode::kUnavailable, "connection");
  EXPECT_THAT(read.get(), closed);
  EXPECT_THAT(written.get(), closed);

  absl::Status status;
  while (status.ok()) status = Read(far_, far_in).get();
  EXPECT_THAT(status, closed);
  ee::SliceBuffer late = Slices("late");
  EXPECT_THAT(Write(far_, late).get(), closed);
}

TEST_F(SocketTest, AConnectionIsReadWhileTheSlowWorkOfItsLastReadBlocks) {
  std::binary_semaphore may_end(0);
  std::binary_semaphore second_arrived(0);
  ee::SliceBuffer first_in;
  ee::SliceBuffer second_in;
  std::future<absl::Status> first = Read(far_, first_in, [&] {
    Turn::Add(Stage::kSlow, [&] { may_end.acquire(); });
    far_->Read([&](const absl::Status& /*status*/) { second_arrived.release(); }, &second_in, {});
  });
  ee::SliceBuffer one = Slices("one");
  ASSERT_THAT(Write(near_, one).get(), IsOk());
  ASSERT_THAT(first.get(), IsOk());
  ee::SliceBuffer two = Slices("two");
  ASSERT_THAT(Write(near_, two).get(), IsOk());
  EXPECT_TRUE(second_arrived.try_acquire_for(std::chrono::minutes(1)));
  may_end.release();
  poller_.reset();
  EXPECT_EQ(Text(second_in), "two");
}

}  // namespace
}  // namespace narrowcast::test
