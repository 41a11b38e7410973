# Firmware for QEMU's mps2-an386 machine, which has a Cortex-M4.
# cmake -B build -DMODEL=/path/to/model.lite && cmake --build build
cmake_minimum_required(VERSION 3.20)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(firmware C)

set(MODEL "${CMAKE_CURRENT_SOURCE_DIR}/model.lite" CACHE FILEPATH "The model to compile")
set(LITE lite CACHE STRING "The lite command")

set(model_stem "${CMAKE_CURRENT_BINARY_DIR}/model")
add_custom_command(
  OUTPUT "${model_stem}.o" "${model_stem}.h"
  COMMAND ${LITE} compile "${MODEL}" --for cortex-m4 --test-server -o "${model_stem}.o"
  DEPENDS "${MODEL}"
  VERBATIM)

set(cpu_flags -mcpu=cortex-m4 -mthumb -mfloat-abi=hard)
set(linker_script "${CMAKE_CURRENT_SOURCE_DIR}/mps2-an386.ld")
add_executable(firmware.elf main.c startup.c uart.c "${model_stem}.o" "${model_stem}.h")
target_compile_options(firmware.elf PRIVATE ${cpu_flags} -Os -Wall -Wextra -Werror)
target_include_directories(firmware.elf PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_options(firmware.elf PRIVATE ${cpu_flags} -nostartfiles "-T${linker_script}")
