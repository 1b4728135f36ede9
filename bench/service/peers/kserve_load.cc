// The load of `narrowcast bench`, in the KServe protocol that Triton Inference Server speaks.
//
//     kserve-load HOST:PORT BYTES CONCURRENCY SECONDS
//
// The few fields that it needs are written by number, so that it needs no copy of KServe's proto.
#include <google/protobuf/unknown_field_set.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <iostream>

#include "absl/log/check.h"
#include "narrowcast/client/cli/load.h"
#include "narrowcast/client/cli/samples.h"
#include "narrowcast/kernels/status.h"
#include "narrowcast/proto/grpc_status.h"

namespace narrowcast {
namespace {

using google::protobuf::UnknownFieldSet;

constexpr int kConnections = 8;

std::string Serialized(const UnknownFieldSet& fields) {
  std::string bytes;
  CHECK(fields.SerializeToString(&bytes));
  return bytes;
}

grpc::ByteBuffer InferRequest(const v1::Tensor& input) {
  UnknownFieldSet tensor;
  tensor.AddLengthDelimited(1, std::string_view("x"));     // name
  tensor.AddLengthDelimited(2, std::string_view("FP32"));  // datatype
  tensor.AddVarint(3, 1);  // shape, whose first dimension is the batch
  tensor.AddVarint(3, input.data().size() / sizeof(float));
  UnknownFieldSet request;
  request.AddLengthDelimited(1, std::string_view("convert"));  // model_name
  request.AddLengthDelimited(5, Serialized(tensor));           // inputs
  request.AddLengthDelimited(7, input.data());                 // raw_input_contents
  const grpc::Slice slice(Serialized(request));
  return {&slice, 1};
}

// The one output's raw contents are the reply's last field.
bool EndsWith(const grpc::ByteBuffer& reply, const absl::Cord& expected) {
  std::vector<grpc::Slice> slices;
  absl::Cord bytes;
  if (!reply.Dump(&slices).ok()) return false;
  for (const grpc::Slice& slice : slices) {
    bytes.Append(absl::MakeCordFromExternal(
        {reinterpret_cast<const char*>(slice.begin()), slice.size()}, [] {}));
  }
  return bytes.EndsWith(expected);
}

struct Call {
  grpc::ClientContext context;
  grpc::ByteBuffer request;
  grpc::ByteBuffer reply;
};

int Run(const std::string& address, int64_t bytes, const cli::LoadOptions& options) {
  const std::vector<cli::Sample> samples = cli::MakeSamples({bytes}, {"float32"}, {"int8"}).value();
  std::vector<grpc::ByteBuffer> requests;
  requests.reserve(samples.size());
  for (const cli::Sample& sample : samples)
    requests.push_back(InferRequest(sample.request.input()));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  std::vector<grpc::GenericStub> stubs;
  while (stubs.size() < kConnections) {
    stubs.emplace_back(
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  }

  const cli::LoadReport report = cli::RunLoad(options, [&](int slot, int64_t sequence,
                                                           cli::Replied replied) {
    const size_t index = (slot + sequence) % samples.size();
    const auto call = std::make_shared<Call>();
    call->request = requests[index];
    stubs[(slot + sequence) % kConnections].UnaryCall(
        &call->context, "/inference.GRPCInferenceService/ModelInfer", {}, &call->request,
        &call->reply, [&, call, index, replied = std::move(replied)](const grpc::Status& status) {
          replied([&] {
            const bool wrong =
                status.ok() && !EndsWith(call->reply, samples[index].expected.output().data());
            return wrong ? absl::DataLossError("a reply is wrong") : wire::FromGrpc(status);
          });
        });
  });
  std::cout << report.Json(static_cast<double>(bytes)) << '\n';
  if (report.failures > 0) std::cerr << report.first_failure << '\n';
  return report.failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace narrowcast

int main(int argc, char** argv) {
  CHECK_EQ(argc, 5) << "usage: kserve-load HOST:PORT BYTES CONCURRENCY SECONDS";
  return narrowcast::Run(
      argv[1], std::stoll(argv[2]),
      {.concurrency = std::stoi(argv[3]), .duration = absl::Seconds(std::stod(argv[4]))});
}
