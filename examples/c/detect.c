/* Print the objects in a binary PPM image: ./detect photo.ppm

   The model must be converted with --pixel-input rgb --postprocess. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { FRAME_INPUT, SCORE_THRESHOLD_INPUT, IOU_THRESHOLD_INPUT };
enum { BOXES_OUTPUT, SCORES_OUTPUT, CLASS_IDS_OUTPUT };

/* Return the RGB pixels of the file at `path`, or NULL. Its header must have no comments. */
static unsigned char *read_ppm(const char *path, size_t *height, size_t *width) {
  FILE *file = fopen(path, "rb");
  if (!file) return NULL;
  unsigned char *pixels = NULL;
  int max_value;
  if (fscanf(file, "P6 %5zu %5zu %5d%*c", width, height, &max_value) == 3 && max_value == 255) {
    pixels = calloc(*height, *width * 3);
  }
  if (pixels && fread(pixels, *width * 3, *height, file) != *height) {
    free(pixels);
    pixels = NULL;
  }
  fclose(file);
  return pixels;
}

static int detect(lite_predictor *predictor, unsigned char *pixels, size_t height, size_t width) {
  static float score_threshold = 0.25f, iou_threshold = 0.7f;
  lite_tensor boxes, scores, class_ids;
  if (lite_set_frame(predictor, FRAME_INPUT, pixels, height, width, width * 3) ||
      lite_bind_input(predictor, SCORE_THRESHOLD_INPUT, &score_threshold, sizeof(float)) ||
      lite_bind_input(predictor, IOU_THRESHOLD_INPUT, &iou_threshold, sizeof(float)) ||
      lite_run(predictor) || lite_get_output(predictor, BOXES_OUTPUT, &boxes) ||
      lite_get_output(predictor, SCORES_OUTPUT, &scores) ||
      lite_get_output(predictor, CLASS_IDS_OUTPUT, &class_ids)) {
    fprintf(stderr, "%s\n", lite_get_error_message(predictor));
    return 1;
  }
  for (int64_t index = 0; index < scores.dims[0]; index++) {
    const float *box = (const float *)boxes.data + 4 * index;
    int class_id = ((const int32_t *)class_ids.data)[index];
    const char *label = "";
    lite_get_label(model_get_model(), (size_t)class_id, &label);
    printf("[%d] %.4f %.1f %.1f %.1f %.1f %s\n", class_id, ((const float *)scores.data)[index],
           box[0], box[1], box[2], box[3], label);
  }
  return 0;
}

int main(int argc, char **argv) {
  size_t height, width;
  unsigned char *pixels = argc == 2 ? read_ppm(argv[1], &height, &width) : NULL;
  if (!pixels) {
    fprintf(stderr, "usage: %s IMAGE.ppm, a binary PPM file with 8-bit samples\n", argv[0]);
    return 2;
  }
  char message[200];
  lite_options options = {.error_buffer = message, .error_buffer_bytes = sizeof message};
  lite_predictor *predictor;
  int exit_status = 1;
  if (lite_create_predictor(model_get_model(), &options, &predictor) == LITE_OK) {
    exit_status = detect(predictor, pixels, height, width);
    lite_destroy_predictor(predictor);
  } else {
    fprintf(stderr, "%s\n", message);
  }
  free(pixels);
  return exit_status;
}
