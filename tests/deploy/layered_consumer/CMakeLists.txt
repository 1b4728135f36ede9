# A project of a user's own, which links just the one library that -DLIBRARY names.
cmake_minimum_required(VERSION 3.25)
project(layered_consumer CXX)
find_package(narrowcast 0.1 REQUIRED ${COMPONENTS})
add_executable(consumer ${LIBRARY}.cc)
target_link_libraries(consumer PRIVATE narrowcast::${LIBRARY})
