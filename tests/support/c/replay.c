/* Runs each model of models.h on the steps in NAME.in, and writes the outputs to NAME.out.

   A step has, for each input, the shape, each LoD level and the elements. All integers but offsets
   are int64. The steps are run once in each of the first argv[1] modes. */
#include <string.h>

#include "check.h"
#include "models.h"

enum { HEAP, CALLER_ARENA, THREADS };

static int64_t read_integer(FILE *file) {
  int64_t value;
  CHECK(fread(&value, sizeof value, 1, file) == 1);
  return value;
}

static void write_integer(FILE *file, int64_t value) { fwrite(&value, sizeof value, 1, file); }

static void read_input(FILE *file, lite_predictor *predictor, size_t index) {
  lite_tensor input;
  CHECK_OK(lite_get_input_spec(predictor->model, index, &input));
  for (size_t axis = 0; axis < input.rank; axis++) input.dims[axis] = read_integer(file);
  CHECK_OK(lite_resize_input(predictor, index, input.dims, input.rank));
  for (size_t level = 0; level < input.lod_level; level++) {
    int32_t offsets[64];
    size_t count = (size_t)read_integer(file);
    CHECK(count <= 64 && fread(offsets, sizeof *offsets, count, file) == count);
    CHECK_OK(lite_set_input_lod(predictor, index, level, count ? offsets : NULL, count));
  }
  CHECK_OK(lite_get_input(predictor, index, &input));
  CHECK(fread(input.data, 1, input.byte_count, file) == input.byte_count);
}

static void write_output(FILE *file, lite_predictor *predictor, size_t index) {
  lite_tensor output;
  CHECK_OK(lite_get_output(predictor, index, &output));
  write_integer(file, output.dtype);
  write_integer(file, output.rank);
  fwrite(output.dims, sizeof *output.dims, output.rank, file);
  fwrite(output.data, 1, output.byte_count, file);
}

/* Returns the largest arena that the predictor has required. */
static size_t run_steps(const lite_model *model, const lite_options *options, FILE *steps,
                        FILE *results) {
  lite_model_info info;
  lite_predictor *predictor;
  size_t peak_bytes = 0, byte_count;
  CHECK_OK(lite_get_model_info(model, &info));
  CHECK_OK(lite_create_predictor(model, options, &predictor));
  if (lite_get_arena_bytes(predictor, &byte_count) == LITE_OK) {
    CHECK(byte_count <= info.arena_bytes + (options->thread_count - 1) * info.arena_bytes_per_thread);
    peak_bytes = byte_count;
  }
  rewind(steps);
  for (int64_t step_count = read_integer(steps); step_count > 0; step_count--) {
    for (size_t index = 0; index < info.input_count; index++) read_input(steps, predictor, index);
    if (lite_run(predictor) != LITE_OK) {
      fprintf(stderr, "%s: %s\n", info.name, lite_get_error_message(predictor));
      exit(1);
    }
    for (size_t index = 0; index < info.output_count; index++) write_output(results, predictor, index);
    CHECK_OK(lite_get_arena_bytes(predictor, &byte_count));
    if (byte_count > peak_bytes) peak_bytes = byte_count;
  }
  CHECK_OK(lite_destroy_predictor(predictor));
  return peak_bytes;
}

static FILE *open_file(const char *name, const char *suffix, const char *mode) {
  char path[256];
  snprintf(path, sizeof path, "%s.%s", name, suffix);
  FILE *file = fopen(path, mode);
  CHECK(file);
  return file;
}

int main(int argc, char **argv) {
  const lite_model *models[] = {MODELS};
  CHECK(argc == 2);
  for (size_t index = 0; index < sizeof models / sizeof *models; index++) {
    lite_model_info info;
    size_t peak_bytes = 0;
    CHECK_OK(lite_get_model_info(models[index], &info));
    FILE *steps = open_file(info.name, "in", "rb"), *results = open_file(info.name, "out", "wb");
    for (int mode = HEAP; mode < atoi(argv[1]); mode++) {
      lite_options options;
      char *memory = (char *)malloc(peak_bytes + 1);
      memset(&options, 0, sizeof options);
      options.thread_count = mode == THREADS ? 3 : 1;
      if (mode == CALLER_ARENA) { /* It is misaligned, uninitialized and exactly large enough. */
        options.arena = memory + 1;
        options.arena_bytes = peak_bytes;
      }
      peak_bytes = run_steps(models[index], &options, steps, results);
      free(memory);
    }
    fclose(steps);
    fclose(results);
  }
  return 0;
}
