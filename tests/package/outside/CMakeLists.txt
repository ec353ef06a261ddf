# A project of someone else's, which knows only the installation.
cmake_minimum_required(VERSION 3.16)
project(outside LANGUAGES CXX)
# hvtrace's targets must raise it.
set(CMAKE_CXX_STANDARD 11)
find_package(hvtrace 1 REQUIRED)

add_executable(writer writer.cpp)
target_link_libraries(writer PRIVATE hvtrace::sdk)
add_executable(count count.cpp)
target_link_libraries(count PRIVATE hvtrace::reader)
