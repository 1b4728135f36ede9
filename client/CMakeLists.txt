find_package(CLI11 CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)

add_library(narrowcast_client STATIC
  cpp/call_metadata.cc cpp/channels.cc cpp/client.cc cpp/piece_messages.cc cpp/piece_streams.cc
  cpp/region_leases.cc cpp/remote_converter.cc cpp/requests.cc cpp/shared_buffer.cc)
target_link_libraries(narrowcast_client PUBLIC narrowcast_wire)

add_library(narrowcast_load STATIC cli/load.cc cli/samples.cc)
target_link_libraries(narrowcast_load PUBLIC narrowcast_client PRIVATE nlohmann_json::nlohmann_json)

add_executable(narrowcast
  cli/bench_command.cc cli/checkpoint_command.cc cli/compare_command.cc cli/comparison_report.cc
  cli/connection.cc cli/info_command.cc cli/input_watch.cc cli/main.cc cli/model_commands.cc
  cli/reference_commands.cc cli/report.cc cli/tensor_command.cc cli/tensor_io.cc cli/tensor_requests.cc cli/usage.cc)
target_link_libraries(narrowcast PRIVATE narrowcast_checkpoint narrowcast_formats narrowcast_reference
                      narrowcast_load narrowcast_engine
                      narrowcast_allocator absl::log_initialize CLI11::CLI11 indicators::indicators)
narrowcast_optimize_lightly(narrowcast)
