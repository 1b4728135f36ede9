# glibc's malloc halves the rate of large messages. A sanitizer brings an allocator of its own.
add_library(narrowcast_allocator INTERFACE)
if(NOT NARROWCAST_SANITIZE)
  find_library(JEMALLOC_LIBRARY jemalloc REQUIRED)
  target_sources(narrowcast_allocator INTERFACE ${CMAKE_CURRENT_LIST_DIR}/allocator.cc)
  target_link_libraries(narrowcast_allocator INTERFACE
                        "-Wl,--push-state,--no-as-needed,${JEMALLOC_LIBRARY},--pop-state")
elseif(NARROWCAST_SANITIZE STREQUAL thread)
  target_sources(narrowcast_allocator INTERFACE ${PROJECT_SOURCE_DIR}/tests/support/tsan_hooks.cc)
  target_link_libraries(narrowcast_allocator INTERFACE absl::synchronization ${CMAKE_DL_LIBS})
  target_link_options(narrowcast_allocator INTERFACE -rdynamic)
endif()
