/* Runs the MODELS of models.h on the inputs in request.bin, and writes response.bin.
   cortex_m.py writes and parses those files. */
#include <string.h>

#include "models.h"

enum { SYS_OPEN = 0x01, SYS_WRITE = 0x05, SYS_READ = 0x06, READ_MODE = 1, WRITE_MODE = 5 };
enum { STACK_WORDS = 4096, GUARD_BYTES = 64, FILL_BYTE = 0xA5 };
enum { MAX_ARENA_BYTES = 1900 << 10 };
#define STACK_FILL 0xC5C5C5C5u

int32_t call_host(uint32_t operation, const void *argument);
void exit_with_error(const char *message);
uint64_t get_tick_count(void);
extern uint8_t stack_limit[];

static int32_t request, response;
static lite_predictor *predictor;

static int32_t open_file(const char *name, uint32_t mode) {
  uintptr_t arguments[] = {(uintptr_t)name, mode, strlen(name)};
  return call_host(SYS_OPEN, arguments);
}

static void transfer(uint32_t operation, const void *data, size_t byte_count) {
  uintptr_t arguments[] = {operation == SYS_READ ? request : response, (uintptr_t)data, byte_count};
  if (byte_count && call_host(operation, arguments)) exit_with_error("incomplete transfer\n");
}

static uint32_t read_integer(void) {
  uint32_t value = 0;
  transfer(SYS_READ, &value, sizeof value);
  return value;
}

static void write_integer(uint32_t value) { transfer(SYS_WRITE, &value, sizeof value); }

static void check_status(lite_status status) {
  if (status != LITE_OK) exit_with_error(lite_get_error_message(predictor));
}

static void read_input(size_t index) {
  int64_t dims[LITE_MAX_RANK];
  lite_tensor tensor;
  size_t rank = read_integer();
  transfer(SYS_READ, dims, rank * sizeof *dims);
  check_status(lite_resize_input(predictor, index, dims, rank));
  check_status(lite_get_input(predictor, index, &tensor));
  transfer(SYS_READ, tensor.data, tensor.byte_count);
}

/* Write the ticks and the stack bytes of one run. Both include the SysTick interrupt's. */
static void measure_run(void) {
  volatile uint32_t *top;
  __asm__ volatile("mov %0, sp" : "=r"(top));
  for (int depth = 1; depth <= STACK_WORDS; depth++) top[-depth] = STACK_FILL;
  uint64_t start = get_tick_count();
  lite_status status = lite_run(predictor);
  uint64_t tick_count = get_tick_count() - start;
  int depth = STACK_WORDS;
  while (top[-depth] == STACK_FILL) depth--;
  check_status(status);
  transfer(SYS_WRITE, &tick_count, sizeof tick_count);
  write_integer(depth * sizeof *top);
}

static int has_dynamic_input(const lite_model *model) {
  lite_tensor spec;
  for (size_t index = 0; lite_get_input_spec(model, index, &spec) == LITE_OK; index++)
    for (size_t axis = 0; axis < spec.rank; axis++)
      if (spec.dims[axis] < 0) return 1;
  return 0;
}

static void run_model(const lite_model *model) {
  static char message[256];
  lite_model_info info;
  lite_get_model_info(model, &info);
  if (has_dynamic_input(model) || info.arena_bytes > MAX_ARENA_BYTES)
    info.arena_bytes = MAX_ARENA_BYTES;
  /* The worst alignment, so that the predictor needs all of the arena. */
  uint8_t *arena = (uint8_t *)(((uintptr_t)stack_limit + 63 & ~63u) + 1);
  memset(arena, FILL_BYTE, info.arena_bytes + GUARD_BYTES);
  lite_options options = {.arena = arena, .arena_bytes = info.arena_bytes,
                          .error_buffer = message, .error_buffer_bytes = sizeof message};
  if (lite_create_predictor(model, &options, &predictor)) exit_with_error(message);
  for (uint32_t run_count = read_integer(); run_count; run_count--) {
    for (size_t index = 0; index < info.input_count; index++) read_input(index);
    measure_run();
    write_integer(info.output_count);
    for (size_t index = 0; index < info.output_count; index++) {
      lite_tensor tensor;
      check_status(lite_get_output(predictor, index, &tensor));
      write_integer(tensor.byte_count);
      transfer(SYS_WRITE, tensor.data, tensor.byte_count);
    }
  }
  for (size_t index = 0; index < GUARD_BYTES; index++)
    if (arena[info.arena_bytes + index] != FILL_BYTE) exit_with_error("write past the arena\n");
}

int main(void) {
  const lite_model *models[] = {MODELS};
  request = open_file("request.bin", READ_MODE);
  response = open_file("response.bin", WRITE_MODE);
  for (size_t index = 0; index < sizeof models / sizeof *models; index++) run_model(models[index]);
  return 0;
}
