# Requests, their checks, cutting, and the CPU. A client needs no more, and so needs no CUDA.
add_library(narrowcast_engine_cpu STATIC
  buffer.cc byte_count.cc conversion.cc converter.cc cpu_converter.cc process_limits.cc
  scale_store.cc tensor_bytes.cc
  cutting/cost.cc cutting/cutter.cc cutting/measurement.cc cutting/pieces.cc
  cutting/tiling.cc devices/cpu_device.cc)
target_link_libraries(narrowcast_engine_cpu PUBLIC narrowcast_cpu absl::cord absl::synchronization
                      absl::time Threads::Threads)

add_library(narrowcast_engine STATIC
  local_converter.cc devices/open_devices.cc
  batching/batcher.cc batching/batching_converter.cc batching/job.cc batching/work_queue.cc)
target_link_libraries(narrowcast_engine PUBLIC narrowcast_engine_cpu narrowcast_kernels absl::check)
if(NARROWCAST_CUDA)
  target_sources(narrowcast_engine PRIVATE
    devices/cuda_batch.cc devices/cuda_device.cc devices/cuda_lane.cc devices/gather_list.cc
    devices/on_stream.cc)
else()
  target_sources(narrowcast_engine PRIVATE devices/without_cuda.cc)
endif()
# The Python module needs these alone, and so does not link the batcher or Abseil's logging.
set_source_files_properties(devices/on_stream.cc devices/without_cuda.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
