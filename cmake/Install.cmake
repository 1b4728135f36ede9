# Installs the two programs, and the kernel and client libraries for find_package(narrowcast).
include(CMakePackageConfigHelpers)

install(TARGETS narrowcast narrowcast-server COMPONENT programs)

set(libraries cpu kernels wire client)
foreach(name IN LISTS libraries)
  set_target_properties(narrowcast_${name} PROPERTIES EXPORT_NAME ${name})
  add_library(narrowcast::${name} ALIAS narrowcast_${name})
  install(TARGETS narrowcast_${name} EXPORT narrowcast COMPONENT development
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()

# The public headers, and those that they include.
foreach(header
    client/cpp/client.h client/cpp/cuda_buffer.h client/cpp/requests.h client/cpp/shared_buffer.h
    kernels/block_grid.h kernels/cast.h kernels/formats.h kernels/names.h kernels/scaled_cast.h
    kernels/cpu/convert.h kernels/cpu/quantize.h
    kernels/cuda/convert.h kernels/cuda/quantize.h kernels/cuda/status.h
    wire/tensors.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/narrowcast/${folder}
          COMPONENT development)
endforeach()
install(FILES proto/narrowcast/v1/converter.proto
              ${NARROWCAST_INCLUDE_DIR}/narrowcast/v1/converter.pb.h
              ${NARROWCAST_INCLUDE_DIR}/narrowcast/v1/converter.grpc.pb.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/narrowcast/v1 COMPONENT development)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/narrowcast)
configure_file(cmake/narrowcast-config.cmake.in narrowcast-config.cmake @ONLY)
write_basic_package_version_file(narrowcast-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/narrowcast-config.cmake
              ${PROJECT_BINARY_DIR}/narrowcast-config-version.cmake
        DESTINATION ${config_dir} COMPONENT development)
install(EXPORT narrowcast NAMESPACE narrowcast:: FILE narrowcast-targets.cmake
        DESTINATION ${config_dir} COMPONENT development)
