# cmake -B build -DMODEL=/path/to/model.lite && cmake --build build
cmake_minimum_required(VERSION 3.20)
project(classify CXX)

set(MODEL "${CMAKE_CURRENT_SOURCE_DIR}/model.lite" CACHE FILEPATH "The model to compile")
set(CPU host CACHE STRING "The value of `lite compile --for`")
set(LITE lite CACHE STRING "The lite command")

set(model_stem "${CMAKE_CURRENT_BINARY_DIR}/model")
add_custom_command(
  OUTPUT "${model_stem}.o" "${model_stem}.h"
  COMMAND ${LITE} compile "${MODEL}" --for "${CPU}" -o "${model_stem}.o"
  DEPENDS "${MODEL}"
  VERBATIM)

add_executable(classify classify.cpp "${model_stem}.o" "${model_stem}.h")
target_compile_features(classify PRIVATE cxx_std_17)
target_compile_options(classify PRIVATE -Wall -Wextra -Werror)
target_include_directories(classify PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_options(classify PRIVATE -pthread)
