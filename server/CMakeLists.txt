find_package(Libevent 2.1 CONFIG REQUIRED COMPONENTS core extra)
find_package(prometheus-cpp CONFIG REQUIRED)

add_library(narrowcast_transport STATIC
  admission/budget.cc admission/budget_review.cc admission/peers.cc log/log.cc
  transport/byte_stream.cc transport/event_engine.cc transport/frame_meter.cc
  transport/listening_socket.cc transport/poller.cc transport/receive_pool.cc
  transport/socket_endpoint.cc transport/socket_listener.cc transport/turn.cc)
target_link_libraries(narrowcast_transport PUBLIC narrowcast_wire gRPC::grpc absl::check absl::log
                      absl::time
                      PRIVATE absl::log_initialize nlohmann_json::nlohmann_json)

foreach(proto grpc/health/v1/health grpc/reflection/v1/reflection)
  add_custom_command(
    OUTPUT ${NARROWCAST_INCLUDE_DIR}/${proto}.pb.h ${NARROWCAST_INCLUDE_DIR}/${proto}.pb.cc
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}/rpc --cpp_out=${NARROWCAST_INCLUDE_DIR}
            ${proto}.proto
    DEPENDS rpc/${proto}.proto)
  list(APPEND standard_protos ${NARROWCAST_INCLUDE_DIR}/${proto}.pb.cc)
endforeach()
add_library(narrowcast_standard_protos STATIC ${standard_protos})
target_link_libraries(narrowcast_standard_protos PUBLIC protobuf::libprotobuf)
# Generated files give one name to different things.
set_target_properties(narrowcast_standard_protos PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)

add_library(narrowcast_service STATIC
  listeners.cc options.cc server.cc
  metrics/gpu_monitor.cc metrics/metrics.cc metrics/scrape_server.cc
  regions/file_mapping.cc regions/region_table.cc
  rpc/backend.cc rpc/call.cc rpc/call_set.cc rpc/codec.cc rpc/convert_call.cc rpc/exchange.cc
  rpc/health.cc rpc/reflection.cc rpc/region_call.cc rpc/server_info.cc rpc/service.cc
  rpc/slow_work.cc)
target_link_libraries(narrowcast_service PUBLIC narrowcast_engine narrowcast_transport
                      PRIVATE narrowcast_standard_protos libevent::core libevent::extra
                      prometheus-cpp::core ZLIB::ZLIB ${CMAKE_DL_LIBS})

# All of the program but its choice of devices, which tests replace.
add_library(narrowcast_program STATIC flags.cc run.cc)
target_link_libraries(narrowcast_program PUBLIC narrowcast_service absl::flags absl::flags_parse
                      INTERFACE narrowcast_allocator)

add_executable(narrowcast-server main.cc)
target_link_libraries(narrowcast-server PRIVATE narrowcast_program)
