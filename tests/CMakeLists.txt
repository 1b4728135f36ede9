find_package(GTest CONFIG REQUIRED)
find_library(MPFR_LIBRARY mpfr REQUIRED)
find_library(GMP_LIBRARY gmp REQUIRED)

add_library(test_main STATIC support/main.cc)
target_link_libraries(test_main PUBLIC GTest::gmock)

add_library(test_support STATIC support/oracle.cc support/samples.cc support/scaled_oracle.cc
            support/scaled_samples.cc)
target_link_libraries(test_support PUBLIC narrowcast_kernels GTest::gmock test_main
                      absl::check ${MPFR_LIBRARY} ${GMP_LIBRARY})
if(NARROWCAST_SANITIZE)  # The oracle takes most of the tests' time, and is not what they check.
  target_compile_options(test_support PRIVATE -fno-sanitize=all -O2)
endif()

function(narrowcast_test name)
  add_executable(${name} ${ARGN})
  narrowcast_optimize_lightly(${name})
  target_link_libraries(${name} PRIVATE test_support)
  if(NARROWCAST_SANITIZE)  # It brings ThreadSanitizer's hooks.
    target_link_libraries(${name} PRIVATE narrowcast_allocator)
  endif()
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

narrowcast_test(kernels_test kernels/block_grid_test.cc kernels/cpu_cast_test.cc
                kernels/cpu_quantize_test.cc kernels/resolve_test.cc)
target_link_libraries(kernels_test PRIVATE narrowcast_engine_cpu hwy::hwy)
target_compile_definitions(kernels_test PRIVATE ${NARROWCAST_HWY_DEFINITIONS})

narrowcast_test(reference_test reference/identify_test.cc)
target_link_libraries(reference_test PRIVATE narrowcast_reference)

narrowcast_test(checkpoint_test checkpoint/checkpoint_test.cc)
target_link_libraries(checkpoint_test PRIVATE narrowcast_checkpoint)

narrowcast_test(engine_test engine/batcher_test.cc engine/converter_test.cc engine/job_test.cc)
target_link_libraries(engine_test PRIVATE narrowcast_engine)

narrowcast_test(service_test client/client_test.cc server/budget_test.cc server/codec_test.cc
                server/frame_meter_test.cc server/options_test.cc server/transport_test.cc)
target_link_libraries(service_test PRIVATE narrowcast_client narrowcast_service narrowcast_allocator
                      ZLIB::ZLIB)

# The real program, on devices that fail when they are asked to.
add_executable(faulty-server server/faulty_server.cc)
target_link_libraries(faulty-server PRIVATE narrowcast_program)

add_library(kill_at MODULE cli/kill_at.cc)
target_link_libraries(kill_at PRIVATE ${CMAKE_DL_LIBS})

add_subdirectory(fuzz)

if(NARROWCAST_CUDA)
  target_sources(faulty-server PRIVATE server/failing_kernel.cu)
  add_library(fake_nvml SHARED server/fake_nvml.cc)
  target_link_libraries(fake_nvml PRIVATE CUDA::toolkit)
  set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_nvml)

  narrowcast_test(cuda_kernels_test kernels/cuda_cast_test.cc kernels/cuda_exhaustive_test.cc
                  kernels/cuda_quantize_test.cc)
endif()
