find_package(prometheus-cpp CONFIG REQUIRED)

# The batcher and the devices, with no gRPC in them.
add_library(narrowcast_engine STATIC
  batching/engine.cc batching/job.cc batching/work_queue.cc
  devices/cpu_device.cc devices/open_devices.cc devices/tensor_bytes.cc process_limits.cc)
target_link_libraries(narrowcast_engine PUBLIC narrowcast_kernels absl::check absl::cord
                      absl::synchronization absl::time)
if(NARROWCAST_CUDA)
  target_sources(narrowcast_engine PRIVATE
    devices/cuda_batch.cc devices/cuda_device.cc devices/cuda_lane.cc devices/gather_list.cc)
endif()

add_library(narrowcast_transport STATIC
  transport/event_engine.cc transport/poller.cc transport/receive_pool.cc
  transport/socket_endpoint.cc transport/socket_listener.cc transport/turn.cc)
target_link_libraries(narrowcast_transport PUBLIC gRPC::grpc absl::check absl::log absl::time)

add_library(narrowcast_service STATIC
  listeners.cc options.cc server.cc
  metrics/gpu_monitor.cc metrics/metrics.cc
  regions/file_mapping.cc regions/region_table.cc
  rpc/budget.cc rpc/call_set.cc rpc/convert_call.cc rpc/exchange.cc rpc/parse.cc
  rpc/region_call.cc rpc/service.cc rpc/slow_work.cc)
target_link_libraries(narrowcast_service PUBLIC narrowcast_engine narrowcast_transport
                      narrowcast_wire
                      PRIVATE gRPC::grpc++_reflection prometheus-cpp::pull ${CMAKE_DL_LIBS})
set_source_files_properties(options.cc PROPERTIES
                            COMPILE_DEFINITIONS NARROWCAST_VERSION="${PROJECT_VERSION}")

# glibc's malloc halves the rate of large messages. A sanitizer brings an allocator of its own.
add_library(narrowcast_allocator INTERFACE)
if(NOT NARROWCAST_SANITIZE)
  find_library(JEMALLOC_LIBRARY jemalloc REQUIRED)
  target_sources(narrowcast_allocator INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/allocator.cc)
  target_link_libraries(narrowcast_allocator INTERFACE
                        "-Wl,--push-state,--no-as-needed,${JEMALLOC_LIBRARY},--pop-state")
elseif(NARROWCAST_SANITIZE STREQUAL thread)
  target_sources(narrowcast_allocator INTERFACE ${PROJECT_SOURCE_DIR}/tests/support/tsan_hooks.cc)
  target_link_options(narrowcast_allocator INTERFACE -rdynamic)
endif()

# All of the program but its choice of devices, which tests replace.
add_library(narrowcast_program STATIC flags.cc run.cc)
target_link_libraries(narrowcast_program PUBLIC narrowcast_service absl::flags absl::flags_parse
                      absl::log_initialize INTERFACE narrowcast_allocator)

add_executable(narrowcast-server main.cc)
target_link_libraries(narrowcast-server PRIVATE narrowcast_program)
