# Compiler settings shared by every target.
include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# Otherwise RE2's package asks for this too late, and the second configure rebuilds everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

# Most of a file's time goes to the headers of gRPC and Abseil, so a target's files are compiled and
# linted as one. Two of them must therefore not give one name to different things.
option(CMAKE_UNITY_BUILD "Compile each target's files as one" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# A multiply and an add fused behind our back would round once where the rules round twice.
# ABSL_RETURN_IF_ERROR is safe as the body of an `if`, but the warning cannot tell.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-dangling-else;-ffp-contract=off>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${NARROWCAST_WERROR}>>:-Werror>")

if(NARROWCAST_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING "The GPUs to build for")
  if(NOT CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 90)
  endif()
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 20)
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  find_package(CUDAToolkit REQUIRED)
  add_compile_definitions(NARROWCAST_WITH_CUDA)
endif()

if(NARROWCAST_SANITIZE)
  # Abseil and protobuf change their layouts when they see a sanitizer, and the prebuilt libraries
  # saw none. Optimizing instrumented code is slow, so only the kernels ask for it.
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${NARROWCAST_SANITIZE};-fno-sanitize-recover=all;-O0;-g1>"
    "$<$<COMPILE_LANGUAGE:CXX>:-U__SANITIZE_ADDRESS__;-U__SANITIZE_THREAD__;-DNDEBUG_SANITIZER>"
    "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fclang-abi-compat=17>")
  add_link_options(-fsanitize=${NARROWCAST_SANITIZE})
endif()

# For code that is not hot, where the optimizer would double the time to compile it.
function(narrowcast_optimize_lightly target)
  if(NOT NARROWCAST_SANITIZE)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  endif()
endfunction()

# Headers are included as "narrowcast/kernels/...", in the tree as when installed.
set(NARROWCAST_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${NARROWCAST_INCLUDE_DIR}/narrowcast)
foreach(folder kernels engine files reference checkpoint proto server client tests bench)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${NARROWCAST_INCLUDE_DIR}/narrowcast/${folder}
       SYMBOLIC)
endforeach()
include_directories(${NARROWCAST_INCLUDE_DIR})
