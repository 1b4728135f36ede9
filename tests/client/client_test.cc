// The C++ client, against real servers in this process.
#include "narrowcast/client/cpp/client.h"

#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <filesystem>
#include <future>

#include "narrowcast/client/cpp/remote_converter.h"
#include "narrowcast/client/cpp/shared_buffer.h"
#include "narrowcast/server/server.h"
#include "narrowcast/tests/support/fake_device.h"
#include "narrowcast/tests/support/matchers.h"
#include "narrowcast/tests/support/requests.h"
#include "narrowcast/tests/support/search_samples.h"

namespace narrowcast::test {
namespace {

using enum DataType;
using absl::StatusCode;
using Reply = absl::StatusOr<v1::ConvertResponse>;

v1::ConvertRequest Ramp(int64_t count, Overflow overflow = Overflow::kDefault) {
  std::vector<int32_t> values(count);
  for (int32_t i = 0; i < count; ++i) values[i] = i;
  return CastRequest(MakeTensor(kInt32, {count}, CordOf(values)), kUint16, Rounding::kDefault,
                     overflow);
}

bool IsWrappedRamp(const Reply& reply, int64_t count) {
  std::vector<uint16_t> wanted(count);
  for (int32_t i = 0; i < count; ++i) wanted[i] = i % 65536;
  return reply.ok() && reply->output().data() == CordOf(wanted);
}

class ClientTest : public testing::Test {
 protected:
  std::string StartServer(
      const BatchHook& hook = [](auto /*tasks*/) { return absl::OkStatus(); },
      server::Options options = {.listen = {"127.0.0.1:0"}}) {
    engine::Devices devices;
    devices.push_back(MakeFakeDevice({.name = "fake:" + std::to_string(servers_.size())}, 2, hook));
    servers_.push_back(server::Server::Start(std::move(options), std::move(devices)).value());
    return servers_.back()->addresses().front().second;
  }

  std::vector<std::unique_ptr<server::Server>> servers_;
};

TEST_F(ClientTest, ACutUpTensorGivesWhatTheOracleDoesForTheWhole) {
  const std::string address = StartServer();
  for (const int64_t piece_bytes : {1024, 5000, 1 << 20}) {
    const auto client =
        Client::Connect({.servers = {address}, .connections = 3, .piece_bytes = piece_bytes})
            .value();
    for (int64_t seed = piece_bytes; seed < piece_bytes + 150; ++seed) {
      const oracle::ScaledCase problem = RandomScaledCase(seed, 8000);
      const oracle::ScaledResult expected = oracle::ConvertScaled(problem);
      const absl::StatusOr<engine::Result> reply =
          RemoteConverter(*client).Convert(RequestFor(problem));
      ASSERT_THAT(reply, IsOk()) << Describe(problem);
      const oracle::ScaledResult actual = ResultOf(problem, *reply);
      ASSERT_TRUE(SameScaledResult(problem, expected, actual)) << "seed " << seed;
      ASSERT_THAT(actual.error.snr_db(), testing::DoubleNear(expected.error.snr_db(), 1e-6));
    }
  }
}

TEST_F(ClientTest, ASearchIsSentInTiles) {
  const auto client = Client::Connect({.servers = {StartServer()}, .piece_bytes = 100'000}).value();
  for (const engine::Request& request : SearchRequests(90, 580)) {
    ExpectSameSearch(RemoteConverter(*client).Convert(request).value(), SearchWhole(request), 1e-9);
  }
}

TEST_F(ClientTest, PackedCastsAreCutBetweenBytes) {
  const auto client = Client::Connect({.servers = {StartServer()}, .piece_bytes = 1024}).value();
  const Cast cast{kFloat6E2m3fn, kInt2, {Rounding::kFloor, Overflow::kWrap}};
  const std::vector<uint64_t> codes = RandomCodes(cast.from, 10'001, 1);
  const v1::ConvertRequest request =
      CastRequest(MakeTensor(cast.from, {10'001}, CordOf(oracle::Pack(cast.from, codes))), cast.to,
                  cast.modes.rounding, cast.modes.overflow);
  Bytes output(2501, 0xFF);
  EXPECT_THAT(client->ConvertInto(request, absl::MakeSpan(output).first(2500)),
              FailsWith(StatusCode::kInvalidArgument, "needs 2501"));
  const v1::ConvertResponse reply = client->ConvertInto(request, absl::MakeSpan(output)).value();
  EXPECT_THAT(reply.output().shape(), testing::ElementsAre(10'001));
  EXPECT_TRUE(SameResult(cast, codes, oracle::Convert({cast}, codes)[0],
                         {output, {reply.overflow_count(), reply.nan_count()}}));
}

TEST_F(ClientTest, ASeedIsDrawnOnceForAllPiecesAndReported) {
  const auto client = Client::Connect({.servers = {StartServer()}, .piece_bytes = 1024}).value();
  for (const int64_t count : {50, 5001}) {
    Cast cast{kFloat32, kInt8, {Rounding::kStochastic, Overflow::kSaturate}};
    const std::vector<uint64_t> codes = RandomCodes(cast.from, count, 1);
    const v1::ConvertRequest request =
        CastRequest(MakeTensor(cast.from, {count}, CordOf(oracle::Pack(cast.from, codes))), cast.to,
                    cast.modes.rounding);
    const v1::ConvertResponse reply = client->Convert(request).value();
    cast.seed = reply.seed();
    EXPECT_TRUE(reply.output().data() == CordOf(oracle::Convert({cast}, codes)[0].bytes));
    EXPECT_NE(client->Convert(request).value().seed(), cast.seed);
  }
}

TEST_F(ClientTest, ARangeErrorNamesTheFirstElementOfTheWholeTensor) {
  const auto client = Client::Connect({.servers = {StartServer()}, .piece_bytes = 4096}).value();
  EXPECT_THAT(client->Convert(Ramp(200'000, Overflow::kError)),
              FailsWith(StatusCode::kOutOfRange, "element 65536 is 65536"));
}

TEST_F(ClientTest, PiecesShrinkToTheServersLimit) {
  const std::string address = StartServer([](auto /*tasks*/) { return absl::OkStatus(); },
                                          {.listen = {"127.0.0.1:0"}, .max_message_bytes = 20'000});
  const auto client = Client::Connect({.servers = {address}}).value();
  for (const int64_t count : {100'000, 1'000'000})
    EXPECT_TRUE(IsWrappedRamp(client->Convert(Ramp(count, Overflow::kWrap)), count));
}

TEST_F(ClientTest, PiecesOfAReplicaThatFailsGoToAnother) {
  std::atomic<int> batches = 0;
  const std::string failing = StartServer([&](auto /*tasks*/) {
    return ++batches < 4 ? absl::OkStatus() : absl::InternalError("lost");
  });
  const auto client =
      Client::Connect({.servers = {failing, StartServer()}, .connections = 2, .piece_bytes = 8192})
          .value();
  EXPECT_TRUE(IsWrappedRamp(client->Convert(Ramp(1'000'000, Overflow::kWrap)), 1'000'000));
  EXPECT_FALSE(servers_[0]->fault().ok());
  for (int i = 0; i < 4; ++i) EXPECT_EQ(client->Convert(Ramp(10)).value().device(), "fake:1");
}

TEST_F(ClientTest, CallsTakeTurnsOverReplicas) {
  const auto client = Client::Connect({.servers = {StartServer(), StartServer()}}).value();
  std::vector<std::string> devices(4);
  std::ranges::generate(devices, [&] { return client->Convert(Ramp(10)).value().device(); });
  EXPECT_THAT(devices, testing::ElementsAre("fake:0", "fake:1", "fake:0", "fake:1"));
}

TEST_F(ClientTest, TheDestructorWaitsForAsyncCallsOfAnySize) {
  std::atomic<int> right = 0;
  {
    const auto client = Client::Connect({.servers = {StartServer()}, .piece_bytes = 8192}).value();
    for (int64_t count = 0; count < 5000; count += 100) {
      client->ConvertAsync(Ramp(count), [&right, count](const Reply& reply) {
        right += IsWrappedRamp(reply, count) ? 1 : 0;
      });
    }
  }
  EXPECT_EQ(right, 50);
}

TEST_F(ClientTest, EveryKindOfCallHonoursItsDeadline) {
  absl::Notification release;
  const std::string address = StartServer([&](auto /*tasks*/) {
    release.WaitForNotification();
    return absl::OkStatus();
  });
  const auto client = Client::Connect({.servers = {address}, .piece_bytes = 8192}).value();
  const CallOptions brief{.timeout = absl::Milliseconds(50)};
  std::promise<Reply> async;
  client->ConvertAsync(Ramp(10), [&](Reply reply) { async.set_value(std::move(reply)); }, brief);
  for (const Reply& reply : {async.get_future().get(), client->Convert(Ramp(10), brief),
                             client->Convert(Ramp(9000), brief)}) {
    EXPECT_EQ(reply.status().code(), StatusCode::kDeadlineExceeded);
  }
  release.Notify();
  servers_.clear();
}

TEST_F(ClientTest, GivesUpOnAServerThatIsGone) {
  const auto client = Client::Connect({.servers = {StartServer()}, .max_attempts = 3}).value();
  servers_.clear();
  std::promise<Reply> async;
  client->ConvertAsync(Ramp(10), [&](Reply reply) { async.set_value(std::move(reply)); });
  EXPECT_EQ(async.get_future().get().status().code(), StatusCode::kUnavailable);
  EXPECT_EQ(client->Convert(Ramp(10)).status().code(), StatusCode::kUnavailable);
}

TEST_F(ClientTest, ASchemesResponseGoesStraightBack) {
  const auto client = Client::Connect({.servers = {StartServer()}}).value();
  // The largest int8, and a power of two, so that the way back is exact.
  const std::vector<float> values = {254, -2, 0, 127, 1, -64};
  const Reply quantized = client->Convert(
      QuantizeRequest(MakeTensor(kFloat32, {2, 3}, CordOf(values)), *FindScheme("INT8_channel")));
  EXPECT_EQ(quantized.value().scaling().scale().data(), CordOf(std::vector<float>{2, 1}));
  EXPECT_EQ(client->Convert(DequantizeRequest(*quantized, kFloat32)).value().output().data(),
            CordOf(values));
}

TEST_F(ClientTest, ASharedBufferIsConvertedInPlaceAndLeavesNoFile) {
  const std::filesystem::path folder = testing::TempDir() + "regions-" + std::to_string(getpid());
  std::filesystem::create_directories(folder / "files");
  const std::string address = StartServer([](auto /*tasks*/) { return absl::OkStatus(); },
                                          {.listen = {"unix:" + (folder / "socket").string()},
                                           .region_dir = folder / "files",
                                           .max_regions = 1});
  const auto client = Client::Connect({.servers = {address}}).value();
  for (int round = 0; round < 2; ++round) {
    const auto buffer = SharedBuffer::Allocate(*client, 15).value();
    EXPECT_THAT(SharedBuffer::Allocate(*client, 1),
                FailsWith(StatusCode::kResourceExhausted, "--max_regions"));
    engine::CopyFromCord(CordOf(std::vector<float>{1.9F, 300, -2}), buffer->data());
    v1::ConvertRequest request = CastRequest(buffer->Tensor(kFloat32, {3}), kInt8);
    *request.mutable_output_region() = buffer->Span(12, 3);
    EXPECT_EQ(client->Convert(request).value().overflow_count(), 1);
    EXPECT_THAT(Bytes(buffer->data() + 12, buffer->data() + 15), testing::ElementsAre(1, 127, 254));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder / "files"));
  std::filesystem::remove_all(folder);
}

TEST_F(ClientTest, ASharedBufferAndTheRequestsThatNameItOutlastARestart) {
  const std::filesystem::path folder = testing::TempDir() + "restart-" + std::to_string(getpid());
  std::filesystem::create_directories(folder);
  const auto restart = [&] {
    servers_.clear();
    return StartServer([](auto /*tasks*/) { return absl::OkStatus(); },
                       {.listen = {"unix:" + (folder / "socket").string()}, .region_dir = folder});
  };
  const auto client = Client::Connect({.servers = {restart()}}).value();
  const auto input = SharedBuffer::Allocate(*client, 4).value();
  auto output = SharedBuffer::Allocate(*client, 1).value();
  v1::ConvertRequest request = CastRequest(input->Tensor(kInt32, {1}), kInt8);
  *request.mutable_output_region() = output->Span(0, 1);
  for (uint8_t mark = 1; mark <= 4; ++mark) {
    *input->data() = mark;
    if (mark % 2 == 1) restart();
    std::promise<Reply> reply;
    mark <= 2
        ? reply.set_value(client->Convert(request))
        : client->ConvertAsync(request, [&](Reply done) { reply.set_value(std::move(done)); });
    ASSERT_THAT(reply.get_future().get(), IsOk());
    EXPECT_EQ(*output->data(), mark);
  }
  output.reset();
  EXPECT_THAT(client->Convert(request), FailsWith(StatusCode::kNotFound, "output_region.handle"));
  std::filesystem::remove_all(folder);
}

// A server that notes each call's own metadata, and is unavailable.
class MetadataSpy final : public grpc::CallbackGenericService {
 public:
  std::vector<Metadata> Take() {
    const absl::MutexLock lock(mutex_);
    return std::exchange(seen_, {});
  }

 private:
  struct Refusal final : grpc::ServerGenericBidiReactor {
    Refusal() { Finish({grpc::StatusCode::UNAVAILABLE, "no"}); }
    void OnDone() override { delete this; }
  };

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    const absl::MutexLock lock(mutex_);
    Metadata& entries = seen_.emplace_back();
    for (const auto& [name, value] : context->client_metadata()) {
      if (name == "user-agent") continue;
      entries.emplace_back(std::string(name.begin(), name.end()),
                           std::string(value.begin(), value.end()));
    }
    return new Refusal;
  }

  absl::Mutex mutex_;
  std::vector<Metadata> seen_;
};

TEST_F(ClientTest, EveryAttemptHasTheClientsMetadataAndTheCalls) {
  MetadataSpy spy;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .RegisterCallbackGenericService(&spy)
                          .BuildAndStart();
  const auto client =
      Client::Connect({.servers = {"127.0.0.1:" + std::to_string(port)},
                       .piece_bytes = 1024,
                       .max_attempts = 2,
                       .metadata = {{"Authorization", "Bearer a"}, {"tenant", "old"}}})
          .value();
  const CallOptions options{.metadata = {{"TENANT", "new"}, {"key-bin", "\xff\n"}},
                            .request_id = "order 17"};
  const Metadata wanted = {{"authorization", "Bearer a"},
                           {"key-bin", "\xff\n"},
                           {"tenant", "new"},
                           {"x-request-id", "order 17"}};
  for (const int64_t count : {10, 10'000}) {
    EXPECT_THAT(client->Convert(Ramp(count), options),
                FailsWith(StatusCode::kUnavailable, "(request order 17)"));
    std::promise<Reply> async;
    client->ConvertAsync(
        Ramp(count), [&](Reply reply) { async.set_value(std::move(reply)); }, options);
    async.get_future().wait();
    EXPECT_EQ(spy.Take(), std::vector(4, wanted));
  }
}

TEST_F(ClientTest, MetadataThatGrpcCannotSendIsRefused) {
  const auto client = Client::Connect({.servers = {StartServer()}}).value();
  for (const auto& [name, value] :
       Metadata{{"", "a"}, {"a b", "c"}, {"grpc-timeout", "1S"}, {"a", "b\n"}}) {
    const auto refused = FailsWith(StatusCode::kInvalidArgument, "metadata '" + name + "'");
    EXPECT_THAT(client->Convert(Ramp(1), {.metadata = {{name, value}}}), refused);
    EXPECT_THAT(Client::Connect({.servers = {"unix:none"}, .metadata = {{name, value}}}), refused);
  }
  std::promise<Reply> async;
  client->ConvertAsync(Ramp(1), [&](Reply reply) { async.set_value(std::move(reply)); },
                       {.request_id = std::string(129, 'x')});
  EXPECT_THAT(async.get_future().get(), FailsWith(StatusCode::kInvalidArgument, "request id"));
}

}  // namespace
}  // namespace narrowcast::test
