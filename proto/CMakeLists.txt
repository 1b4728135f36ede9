set(generated ${NARROWCAST_INCLUDE_DIR}/narrowcast/v1/converter)
add_custom_command(
  OUTPUT ${generated}.pb.h ${generated}.pb.cc ${generated}.grpc.pb.h ${generated}.grpc.pb.cc
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto
          --cpp_out=${NARROWCAST_INCLUDE_DIR} --grpc_out=${NARROWCAST_INCLUDE_DIR}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          narrowcast/v1/converter.proto
  DEPENDS ${PROJECT_SOURCE_DIR}/proto/narrowcast/v1/converter.proto)

add_library(narrowcast_wire STATIC
  ${generated}.pb.cc ${generated}.grpc.pb.cc
  messages.cc tensors.cc tls_files.cc)
target_link_libraries(narrowcast_wire PUBLIC narrowcast_engine_cpu gRPC::grpc++ protobuf::libprotobuf
                      OpenSSL::SSL absl::str_format)
