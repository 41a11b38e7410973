/* Run the model once, and then serve `lite board` on the UART. */
#include <string.h>

#include "model.h"
#include "uart.h"

static uint8_t arena[MODEL_ARENA_BYTES];

static void print_text(const char *text) { uart_write_bytes((const uint8_t *)text, strlen(text)); }

/* An application would copy its sensor's data to the inputs, and read the outputs afterward. */
static lite_status run_on_zeros(lite_predictor *predictor) {
  for (size_t index = 0; index < MODEL_INPUT_COUNT; index++) {
    lite_tensor input;
    lite_status status = lite_get_input(predictor, index, &input);
    if (status != LITE_OK) return status;
    memset(input.data, 0, input.byte_count);
  }
  return lite_run(predictor);
}

int main(void) {
  uart_initialize(115200);
  lite_options options = {.arena = arena, .arena_bytes = sizeof arena};
  lite_predictor *predictor;
  lite_status status = lite_create_predictor(model_get_model(), &options, &predictor);
  if (status != LITE_OK) {
    print_text(lite_get_status_name(status));
    return 1;
  }
  status = run_on_zeros(predictor);
  print_text(status == LITE_OK ? "the model ran" : lite_get_error_message(predictor));
  print_text("\r\n");
  return model_serve(predictor, uart_read_byte, uart_write_bytes, CLOCK_HERTZ);
}
