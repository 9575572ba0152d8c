cmake_minimum_required(VERSION 3.10)
project(classify CXX)

if(NOT DEFINED ENV{ASCEND_HOME_PATH})
  message(FATAL_ERROR "ASCEND_HOME_PATH is not set. Without a chip, put `npujit run` before cmake.")
endif()

set(CMAKE_CXX_STANDARD 11)
find_package(Threads REQUIRED)
find_library(ASCENDCL ascendcl PATHS "$ENV{ASCEND_HOME_PATH}/lib64" NO_DEFAULT_PATH)

add_executable(classify classify.cpp)
target_compile_options(classify PRIVATE -Wall -Wextra)
target_include_directories(classify PRIVATE "$ENV{ASCEND_HOME_PATH}/include")
target_link_libraries(classify PRIVATE "${ASCENDCL}" Threads::Threads ${CMAKE_DL_LIBS})
