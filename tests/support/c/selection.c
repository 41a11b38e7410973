/* Prints the CPU whose code the first model of models.h runs here, or why it cannot run. */
#include "check.h"
#include "models.h"

int main(void) {
  const lite_model *models[] = {MODELS};
  char message[300];
  lite_model_info info;
  lite_predictor *predictor;
  lite_options options = {.thread_count = 2, .error_buffer = message, .error_buffer_bytes = sizeof message};
  CHECK_OK(lite_get_model_info(models[0], &info));
  lite_status status = lite_create_predictor(models[0], &options, &predictor);
  CHECK(status == (info.cpu_name ? LITE_OK : LITE_UNSUPPORTED_ERROR));
  if (status == LITE_OK) CHECK(lite_run(predictor) == LITE_OK && lite_destroy_predictor(predictor) == LITE_OK);
  fputs(info.cpu_name ? info.cpu_name : message, stdout);
  return 0;
}
