# Only Clang has libFuzzer, so `./dev fuzz` links these in a build of its own.
foreach(name checkpoint file request)
  add_executable(fuzz-${name} EXCLUDE_FROM_ALL ${name}_fuzzer.cc)
  target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
endforeach()
target_link_libraries(fuzz-checkpoint PRIVATE narrowcast_checkpoint absl::check)
target_link_libraries(fuzz-file PRIVATE narrowcast_formats absl::check)
target_sources(fuzz-request PRIVATE ${PROJECT_SOURCE_DIR}/server/rpc/codec.cc)
target_link_libraries(fuzz-request PRIVATE narrowcast_load absl::check ZLIB::ZLIB)
