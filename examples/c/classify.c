/* Print the best class for the raw input tensor in a file: ./classify INPUT

   The predictor lives in a static arena, so the model allocates nothing. */
#include <stdio.h>

#include "model.h"

static unsigned char arena[MODEL_ARENA_BYTES];

static float get_score(const lite_tensor *scores, size_t index) {
  switch (scores->dtype) {
    case LITE_INT8: return (((const int8_t *)scores->data)[index] - scores->zero_point) * scores->scale;
    case LITE_UINT8: return (((const uint8_t *)scores->data)[index] - scores->zero_point) * scores->scale;
    default: return ((const float *)scores->data)[index];
  }
}

static int read_input(const char *path, const lite_tensor *input) {
  FILE *file = fopen(path, "rb");
  if (!file) return 0;
  size_t byte_count = fread(input->data, 1, input->byte_count, file);
  fclose(file);
  return byte_count == input->byte_count;
}

static int classify(lite_predictor *predictor, const char *path) {
  lite_tensor input, scores;
  if (lite_get_input(predictor, 0, &input) == LITE_OK && !read_input(path, &input)) {
    fprintf(stderr, "cannot read %zu bytes from %s\n", input.byte_count, path);
    return 1;
  }
  if (lite_run(predictor) != LITE_OK || lite_get_output(predictor, 0, &scores) != LITE_OK) {
    fprintf(stderr, "%s\n", lite_get_error_message(predictor));
    return 1;
  }
  size_t class_count = (size_t)scores.dims[scores.rank - 1], best = 0;
  for (size_t index = 1; index < class_count; index++) {
    if (get_score(&scores, index) > get_score(&scores, best)) best = index;
  }
  const char *label = "";
  lite_get_label(model_get_model(), best, &label); /* Without labels, this changes nothing. */
  printf("%zu %.4f %s\n", best, get_score(&scores, best), label);
  return 0;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s INPUT\n", argv[0]);
    return 2;
  }
  char message[200];
  lite_options options = {.arena = arena, .arena_bytes = sizeof arena,
                          .error_buffer = message, .error_buffer_bytes = sizeof message};
  lite_predictor *predictor;
  if (lite_create_predictor(model_get_model(), &options, &predictor) != LITE_OK) {
    fprintf(stderr, "%s\n", message);
    return 1;
  }
  int exit_status = classify(predictor, argv[1]);
  lite_destroy_predictor(predictor);
  return exit_status;
}
