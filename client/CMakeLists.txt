find_package(nlohmann_json CONFIG REQUIRED)
find_package(re2 CONFIG REQUIRED)

add_library(narrowcast_files STATIC
  files/difference.cc files/file.cc files/json.cc files/name_patterns.cc files/output_error.cc
  files/safetensors.cc files/stored_tensors.cc)
# So that its inner loop is vectorized.
set_source_files_properties(files/output_error.cc PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(narrowcast_files PUBLIC narrowcast_engine_cpu absl::status_macros absl::str_format
                      nlohmann_json::nlohmann_json re2::re2)

add_library(narrowcast_reference STATIC
  reference/identify.cc reference/report_text.cc reference/rule.cc reference/vectors.cc)
target_link_libraries(narrowcast_reference PUBLIC narrowcast_files)

# A file of its own, so that a new table is only linked.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS checkpoint/architectures.json)
file(READ checkpoint/architectures.json ARCHITECTURES_JSON)
configure_file(checkpoint/built_in_sweep_table.cc.in built_in_sweep_table.cc @ONLY)
set(built_in_sweep_table ${CMAKE_CURRENT_BINARY_DIR}/built_in_sweep_table.cc)
set_source_files_properties(${built_in_sweep_table} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(narrowcast_checkpoint STATIC ${built_in_sweep_table}
  checkpoint/architecture.cc checkpoint/architecture_table.cc checkpoint/buffers.cc
  checkpoint/calibration.cc checkpoint/findings.cc checkpoint/form.cc checkpoint/other_files.cc checkpoint/sweep_table.cc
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
  files/text_table.cc files/text_totals.cc)
target_link_libraries(narrowcast_formats PUBLIC narrowcast_files PRIVATE ${ICONV_LIBRARY} ${ZIP_LIBRARY})

add_library(narrowcast_client STATIC
  cpp/call_metadata.cc cpp/channels.cc cpp/client.cc cpp/piece_messages.cc cpp/piece_streams.cc
  cpp/region_leases.cc cpp/remote_converter.cc cpp/requests.cc cpp/shared_buffer.cc)
target_link_libraries(narrowcast_client PUBLIC narrowcast_wire)

add_library(narrowcast_load STATIC cli/load.cc cli/samples.cc)
target_link_libraries(narrowcast_load PUBLIC narrowcast_client)

add_executable(narrowcast
  cli/bench_command.cc cli/checkpoint_command.cc cli/compare_command.cc cli/comparison_report.cc
  cli/connection.cc cli/info_command.cc cli/input_watch.cc cli/main.cc cli/reference_commands.cc
  cli/report.cc cli/tensor_command.cc cli/tensor_io.cc cli/tensor_requests.cc cli/usage.cc)
target_link_libraries(narrowcast PRIVATE narrowcast_checkpoint narrowcast_formats narrowcast_reference
                      narrowcast_load narrowcast_engine
                      narrowcast_allocator absl::log_initialize CLI11::CLI11 indicators::indicators)
narrowcast_optimize_lightly(narrowcast)
