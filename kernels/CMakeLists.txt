# Apart from the CUDA kernels, so that the client can do without them.
add_library(narrowcast_cpu STATIC
  bit_copy.cc block_grid.cc names.cc schemes.cc spelling.cc rules/square_sum.cc
  checks/resolve.cc checks/resolve_scaled.cc checks/resolve_search.cc
  cpu/convert.cc cpu/error_report.cc cpu/factor.cc cpu/float_ops.cc cpu/quantize.cc
  cpu/scaled_kernels.cc cpu/search.cc cpu/search_ops.cc cpu/tuned_casts.cc)
target_compile_features(narrowcast_cpu PUBLIC cxx_std_20)
target_link_libraries(narrowcast_cpu PUBLIC absl::status_macros absl::statusor absl::strings PRIVATE hwy::hwy)

# Targets that add no instruction these kernels use would only add compile time.
set(NARROWCAST_HWY_DEFINITIONS
    "HWY_DISABLED_TARGETS=(HWY_SCALAR|HWY_SSSE3|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)"
    CACHE INTERNAL "")
target_compile_definitions(narrowcast_cpu PRIVATE ${NARROWCAST_HWY_DEFINITIONS})
# Highway has each of these include itself.
set_source_files_properties(cpu/float_ops.cc cpu/search_ops.cc cpu/tuned_casts.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NARROWCAST_SANITIZE)
  target_compile_options(narrowcast_cpu PRIVATE -O1)
endif()
# Instrumenting every instruction set takes minutes. They share one source, and only
# AddressSanitizer could find one at fault alone.
if(NARROWCAST_SANITIZE MATCHES "fuzzer|thread")
  target_compile_definitions(narrowcast_cpu PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()

if(NARROWCAST_CUDA)
  add_library(narrowcast_kernels STATIC
    cuda/convert.cc cuda/error_report.cu cuda/gather.cu cuda/general_cast.cu cuda/general_scaled.cu
    cuda/quantize.cc cuda/scaled_launch.cc cuda/scaled_sequence.cc
    cuda/search/products.cu cuda/search/scales.cu cuda/search/wide_factor.cu
    cuda/search/wide_rows.cu cuda/search/windows.cu
    cuda/tuned_casts.cu cuda/tuned_dequantize.cu cuda/tuned_quantize.cu cuda/tuned_restore.cu
    cuda/upload.cu)
  # These spend their time in the optimizer, where they can run side by side.
  set_target_properties(narrowcast_kernels PROPERTIES UNITY_BUILD OFF)
  target_link_libraries(narrowcast_kernels PUBLIC narrowcast_cpu CUDA::cudart_static)
else()
  add_library(narrowcast_kernels INTERFACE)
  target_link_libraries(narrowcast_kernels INTERFACE narrowcast_cpu)
endif()
