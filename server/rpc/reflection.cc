// gRPC's standard reflection service, in both of its versions.
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <array>

#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "narrowcast/server/rpc/query_call.h"
#include "narrowcast/server/rpc/service.h"
#include "narrowcast/v1/converter.pb.h"

namespace narrowcast::server {
namespace {

using google::protobuf::FileDescriptor;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

// Each has one service, and no imports or extensions.
std::array<const FileDescriptor*, 3> ServedFiles() {
  return {v1::ConvertRequest::descriptor()->file(),
          grpc::health::v1::HealthCheckRequest::descriptor()->file(),
          ServerReflectionRequest::descriptor()->file()};
}

const FileDescriptor* FileFor(const ServerReflectionRequest& request) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  const FileDescriptor* const file =
      request.has_file_by_filename() ? pool.FindFileByName(request.file_by_filename())
      : request.has_file_containing_symbol()
          ? pool.FindFileContainingSymbol(request.file_containing_symbol())
          : pool.FindFileContainingSymbol(request.all_extension_numbers_of_type());
  return std::ranges::count(ServedFiles(), file) > 0 ? file : nullptr;
}

absl::StatusOr<ServerReflectionResponse> Reflect(const ServerReflectionRequest& request,
                                                 bool /*local*/) {
  ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const FileDescriptor* file : ServedFiles()) {
      response.mutable_list_services_response()->add_service()->set_name(
          file->service(0)->full_name());
    }
  } else if (const FileDescriptor* const file = FileFor(request); file == nullptr) {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message("the server has no such file or symbol");
  } else if (request.has_all_extension_numbers_of_type()) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    google::protobuf::FileDescriptorProto description;
    file->CopyTo(&description);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        description.SerializeAsString());
  }
  return response;
}

}  // namespace

std::shared_ptr<Call> MakeReflectionCall(Backend& backend,
                                         grpc::GenericCallbackServerContext& context) {
  return std::make_shared<QueryCall>(backend, context, QueryCall::Kind::kStream,
                                     QueryCall::Typed<ServerReflectionRequest>(Reflect));
}

}  // namespace narrowcast::server
