# A project of a user's own, which finds an installed Narrowcast.
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)
find_package(narrowcast 0.1 REQUIRED)
add_executable(consumer main.cc)
target_link_libraries(consumer PRIVATE narrowcast::client narrowcast::kernels)
