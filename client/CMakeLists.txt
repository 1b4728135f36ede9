find_package(nlohmann_json CONFIG REQUIRED)
find_package(re2 CONFIG REQUIRED)

add_library(narrowcast_files STATIC
  files/difference.cc files/file.cc files/json.cc files/name_patterns.cc files/safetensors.cc
  files/stored_tensors.cc)
target_link_libraries(narrowcast_files PUBLIC narrowcast_engine_cpu absl::status_macros absl::str_format
                      nlohmann_json::nlohmann_json re2::re2)

add_library(narrowcast_reference STATIC
  reference/identify.cc reference/report_text.cc reference/rule.cc reference/vectors.cc)
target_link_libraries(narrowcast_reference PUBLIC narrowcast_files)

add_library(narrowcast_checkpoint STATIC
  checkpoint/architecture.cc checkpoint/architecture_table.cc checkpoint/buffers.cc
  checkpoint/calibration.cc
  checkpoint/compare.cc checkpoint/experts.cc checkpoint/journal.cc checkpoint/layer_scheme.cc
  checkpoint/layouts/codes.cc checkpoint/layouts/eight_bit.cc checkpoint/layouts/gpt_oss.cc
  checkpoint/layouts/layout.cc checkpoint/layouts/packed_float.cc
  checkpoint/layouts/packed_integer.cc checkpoint/loader_config.cc checkpoint/matrix_reader.cc
  checkpoint/model.cc checkpoint/plan.cc checkpoint/rewrite.cc checkpoint/selection.cc
  checkpoint/source.cc checkpoint/steps.cc checkpoint/summary.cc checkpoint/targets.cc
  checkpoint/transpose.cc checkpoint/weight.cc checkpoint/workspace.cc)
target_link_libraries(narrowcast_checkpoint PUBLIC narrowcast_files absl::crc32c PRIVATE hwy::hwy)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(narrowcast_checkpoint SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
narrowcast_optimize_lightly(narrowcast_checkpoint)
# These two are hot.
set_source_files_properties(checkpoint/journal.cc checkpoint/transpose.cc
                            PROPERTIES COMPILE_OPTIONS -O2)

if(NARROWCAST_PYTHON)
  add_subdirectory(python/native)
endif()
if(NOT NARROWCAST_GRPC)
  return()
endif()

find_package(CLI11 CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_library(ICONV_LIBRARY iconv REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)

# The formats that only the CLI reads and writes.
add_library(narrowcast_formats STATIC
  files/foreign_formats.cc files/hex.cc files/json_array.cc files/npy.cc files/npz.cc
  files/number_list.cc files/tensor_file.cc files/text.cc files/text_lines.cc files/text_number.cc
  files/text_table.cc)
target_link_libraries(narrowcast_formats PUBLIC narrowcast_files PRIVATE ${ICONV_LIBRARY} ${ZIP_LIBRARY})

add_library(narrowcast_client STATIC
  cpp/call_metadata.cc cpp/channels.cc cpp/client.cc cpp/piece_messages.cc cpp/piece_streams.cc
  cpp/region_leases.cc cpp/remote_converter.cc cpp/requests.cc cpp/shared_buffer.cc)
target_link_libraries(narrowcast_client PUBLIC narrowcast_wire)

add_library(narrowcast_load STATIC cli/load.cc cli/samples.cc)
target_link_libraries(narrowcast_load PUBLIC narrowcast_client)

add_executable(narrowcast
  cli/bench_command.cc cli/checkpoint_command.cc cli/compare_command.cc cli/connection.cc
  cli/info_command.cc cli/input_watch.cc cli/main.cc cli/reference_commands.cc cli/report.cc
  cli/tensor_command.cc cli/tensor_io.cc cli/tensor_requests.cc)
target_link_libraries(narrowcast PRIVATE narrowcast_checkpoint narrowcast_formats narrowcast_reference
                      narrowcast_load narrowcast_engine
                      narrowcast_allocator absl::log_initialize CLI11::CLI11 indicators::indicators)
narrowcast_optimize_lightly(narrowcast)
