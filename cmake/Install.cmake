# Installs the two programs, and the libraries for find_package(narrowcast).
include(CMakePackageConfigHelpers)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/narrowcast)
set(include_dir ${CMAKE_INSTALL_INCLUDEDIR}/narrowcast)

# Libraries are exported in groups, by what they depend on, so that a project needs only the
# dependencies of those that it uses. HEADERS are the public ones, and those that they include.
function(install_group group)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LIBRARIES;HEADERS")
  foreach(name IN LISTS arg_LIBRARIES)
    set_target_properties(narrowcast_${name} PROPERTIES EXPORT_NAME ${name})
    add_library(narrowcast::${name} ALIAS narrowcast_${name})
    install(TARGETS narrowcast_${name} EXPORT narrowcast-${group} COMPONENT development
            INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  endforeach()
  install(EXPORT narrowcast-${group} NAMESPACE narrowcast:: DESTINATION ${config_dir}
          COMPONENT development)
  foreach(header IN LISTS arg_HEADERS)
    cmake_path(GET header PARENT_PATH folder)
    install(FILES ${header} DESTINATION ${include_dir}/${folder} COMPONENT development)
  endforeach()
endfunction()

install_group(cpu LIBRARIES cpu engine_cpu HEADERS
  kernels/block_grid.h kernels/cast.h kernels/formats.h kernels/modes.h kernels/names.h
  kernels/scaled_cast.h kernels/schemes.h kernels/cpu/convert.h kernels/cpu/quantize.h
  engine/buffer.h engine/converter.h engine/cpu_converter.h engine/request.h)
install_group(gpu LIBRARIES kernels engine HEADERS
  kernels/cuda/convert.h kernels/cuda/quantize.h kernels/cuda/status.h engine/local_converter.h)

if(NARROWCAST_GRPC)
  install(TARGETS narrowcast narrowcast-server COMPONENT programs)
  install_group(grpc LIBRARIES wire client HEADERS
    client/cpp/client.h client/cpp/cuda_buffer.h client/cpp/remote_converter.h
    client/cpp/requests.h client/cpp/shared_buffer.h proto/tensors.h)
  install(FILES proto/narrowcast/v1/converter.proto
                ${NARROWCAST_INCLUDE_DIR}/narrowcast/v1/converter.pb.h
                ${NARROWCAST_INCLUDE_DIR}/narrowcast/v1/converter.grpc.pb.h
          DESTINATION ${include_dir}/v1 COMPONENT development)
endif()

configure_file(cmake/narrowcast-config.cmake.in narrowcast-config.cmake @ONLY)
write_basic_package_version_file(narrowcast-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/narrowcast-config.cmake
              ${PROJECT_BINARY_DIR}/narrowcast-config-version.cmake
        DESTINATION ${config_dir} COMPONENT development)
