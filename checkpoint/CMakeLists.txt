# A file of its own, so that a new table is only linked.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS architectures/architectures.json)
file(READ architectures/architectures.json ARCHITECTURES_JSON)
configure_file(architectures/built_in_sweep_table.cc.in built_in_sweep_table.cc @ONLY)
set(built_in_sweep_table ${CMAKE_CURRENT_BINARY_DIR}/built_in_sweep_table.cc)
set_source_files_properties(${built_in_sweep_table} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(narrowcast_checkpoint STATIC ${built_in_sweep_table}
  architectures/architecture.cc architectures/architecture_table.cc architectures/sweep_table.cc
  model/calibration.cc model/experts.cc model/model.cc model/run_time_scales.cc
  model/weight.cc
  layouts/eight_bit.cc layouts/gpt_oss.cc layouts/layout.cc layouts/packed_float.cc
  layouts/packed_integer.cc
  plan/findings.cc plan/form.cc plan/layer_scheme.cc plan/loader_config.cc plan/measured.cc
  plan/plan.cc plan/selection.cc plan/targets.cc
  run/compare.cc run/in_memory.cc run/matrix_reader.cc run/rounded.cc run/steps.cc
  run/transpose.cc
  folder/folder.cc folder/journal.cc folder/other_files.cc folder/rewrite.cc folder/summary.cc
  folder/workspace.cc)
target_link_libraries(narrowcast_checkpoint PUBLIC narrowcast_reference absl::crc32c PRIVATE hwy::hwy)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
target_include_directories(narrowcast_checkpoint SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
narrowcast_optimize_lightly(narrowcast_checkpoint)
# These two are hot.
set_source_files_properties(folder/journal.cc run/transpose.cc PROPERTIES COMPILE_OPTIONS -O2)
