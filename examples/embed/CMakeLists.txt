# cmake -S . -B build -DCMAKE_PREFIX_PATH=/where/you/unpacked/greenroom && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(greenroom_examples C CXX)

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
find_package(greenroom 1 REQUIRED)

foreach(source allocator.c custom_kernel.c log_sink.cc plugin_host.c train.cc)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE greenroom::greenroom)
endforeach()

greenroom_install(train)

# A plug-in needs only the header.
add_library(plugin MODULE plugin.c)
target_link_libraries(plugin PRIVATE greenroom::headers)
