#include "narrowcast/server/transport/frame_meter.h"

#include <grpc/event_engine/slice_buffer.h>

#include <string>

#include "narrowcast/tests/support/matchers.h"

namespace narrowcast::test {
namespace {

using server::Budget;

class FrameMeterTest : public testing::Test {
 protected:
  using Slices = grpc_event_engine::experimental::SliceBuffer;

  static std::string Frame(char type, char flags, char stream, const std::string& payload) {
    return std::string{0, 0, static_cast<char>(payload.size()), type, flags, 0, 0, 0, stream} +
           payload;
  }
  static std::string Headers(int stream) { return Frame(1, 4, static_cast<char>(stream), "abc"); }
  static std::string Request(int stream) {
    return Headers(stream) + Frame(0, 1, static_cast<char>(stream), "whole");
  }

  FrameMeterTest() { EXPECT_THAT(Receive("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), IsOk()); }

  absl::Status Receive(const std::string& bytes, size_t slice_bytes = 1 << 20) {
    for (size_t at = 0; at < bytes.size(); at += slice_bytes) {
      received_.AppendIndexed(
          grpc_event_engine::experimental::Slice::FromCopiedString(bytes.substr(at, slice_bytes)));
    }
    passed_.Clear();
    return meter_.Pass(*received_.c_slice_buffer(), *passed_.c_slice_buffer());
  }
  std::string Passed() {
    std::string text;
    for (size_t i = 0; i < passed_.Count(); ++i) text += passed_.RefSlice(i).as_string_view();
    return text;
  }
  int64_t Charged() const { return budget_->usage().bytes; }

  std::shared_ptr<Budget> budget_ = std::make_shared<Budget>(Budget::Options{
      .limit_bytes = 1 << 30, .max_message_bytes = 1 << 20, .transfer_timeout = absl::Hours(1)});
  std::shared_ptr<Budget::Account> account_ =
      std::make_shared<Budget::Account>(budget_, 1, Budget::Account::Kind::kMeasured);
  server::FrameMeter meter_{account_};
  Slices received_;
  Slices passed_;
};

TEST_F(FrameMeterTest, NewCallsArePassedOnAFewAtATimeWhereverTheSlicesEnd) {
  std::string first;
  std::string second;
  for (int call = 0; call < 40; ++call) (call < 32 ? first : second) += Request(2 * call + 1);
  ASSERT_THAT(Receive(first + second, 31), IsOk());
  EXPECT_EQ(Passed(), first);
  ASSERT_THAT(Receive(""), IsOk());
  EXPECT_EQ(Passed(), second);
}

TEST_F(FrameMeterTest, ACallHasArrivedWholeOnlyIfNoneAfterItIsUnfinished) {
  ASSERT_THAT(Receive(Request(1) + Headers(3) + Request(5) + Frame(0, 0, 3, "part"), 1), IsOk());
  for (const bool whole : {false, false, true})
    EXPECT_EQ(account_->AddCall(0).arrived_whole, whole);
}

TEST_F(FrameMeterTest, AnswersAreChargedForWhileTheClientDoesNotReadThem) {
  ASSERT_THAT(Receive(Headers(1) + Frame(6, 0, 0, "one ping")), IsOk());
  for (int write = 0; write < 3; ++write) {
    EXPECT_EQ(Charged(), 0);
    meter_.NoteWriteBlocked();
    EXPECT_EQ(Charged(), 65536 + 128);
    meter_.NoteWriteEnded();
  }
  meter_.NoteWriteBlocked();
  EXPECT_EQ(Charged(), 0);
}

TEST_F(FrameMeterTest, HeadersAreChargedForUntilTheyEnd) {
  ASSERT_THAT(Receive(Frame(1, 0, 1, "some")), IsOk());
  EXPECT_EQ(Charged(), 65536);
  ASSERT_THAT(Receive(Frame(9, 4, 1, "more")), IsOk());
  EXPECT_EQ(Charged(), 0);
  EXPECT_EQ(account_->header_bytes(), 8);
}

TEST_F(FrameMeterTest, TinyFramesAreChargedForAsLongAsTheyAreKept) {
  std::string frames = Headers(1);
  for (int i = 0; i < 1000; ++i) frames += Frame(0, 0, 1, "");
  ASSERT_THAT(Receive(frames), IsOk());
  EXPECT_EQ(Passed(), frames);
  EXPECT_EQ(Charged(), 128'000);
  passed_.Clear();
  EXPECT_EQ(Charged(), 0);
}

TEST_F(FrameMeterTest, TrailersAreRefused) {
  EXPECT_THAT(Receive(Headers(1) + Headers(3) + Headers(1)),
              FailsWith(absl::StatusCode::kInvalidArgument, "trailers"));
}

}  // namespace
}  // namespace narrowcast::test
