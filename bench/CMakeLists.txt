# Loaded by the Python benchmarks, so that the kernels and their peers are timed in one process.
add_library(kernel_bridge MODULE kernel_bridge.cc)
target_link_libraries(kernel_bridge PRIVATE narrowcast_kernels)
if(NARROWCAST_CUDA)
  target_sources(kernel_bridge PRIVATE peer_kernels.cu)
endif()

add_executable(engine-bench engine_bench.cc)
target_link_libraries(engine-bench PRIVATE narrowcast_engine)
add_executable(no-work-server peers/no_work_server.cc)
add_executable(kserve-load peers/kserve_load.cc)
foreach(program engine-bench no-work-server kserve-load)
  target_link_libraries(${program} PRIVATE narrowcast_load narrowcast_allocator absl::check)
endforeach()
