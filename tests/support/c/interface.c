/* The C interface and its errors, on the models of support/models/library_models.py.

   It is valid as C and as C++. */
#include <string.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "check.h"
#include "models.h"

#define CHECK_ERROR(call, status, text) \
  CHECK((call) == LITE_##status##_ERROR && has_message(predictor, text))
#define COUNT(array) (sizeof(array) / sizeof *(array))

static lite_predictor *predictor;
static lite_tensor tensor;
static const lite_options *const DEFAULTS = NULL;

static int has_message(lite_predictor *subject, const char *text) {
  const char *message = lite_get_error_message(subject);
  if (!strstr(message, text)) fprintf(stderr, "the message is: %s\n", message);
  return strstr(message, text) != NULL;
}

static lite_options make_options(void *arena, size_t arena_bytes, size_t memory_limit) {
  lite_options options;
  memset(&options, 0, sizeof options);
  options.arena = arena, options.arena_bytes = arena_bytes, options.memory_limit = memory_limit;
  return options;
}

static void *get_input_data(size_t index) {
  CHECK_OK(lite_get_input(predictor, index, &tensor));
  return tensor.data;
}

static float *get_output_floats(size_t index) {
  CHECK_OK(lite_get_output(predictor, index, &tensor));
  return (float *)tensor.data;
}

static lite_status resize_matrix(size_t index, int64_t row_count, int64_t column_count) {
  int64_t dims[] = {row_count, column_count};
  return lite_resize_input(predictor, index, dims, 2);
}

static void test_model_description(void) {
  const lite_model *model = quantized_get_model();
  lite_model_info info;
  const char *key, *text;
  CHECK_OK(lite_get_model_info(model, &info));
  CHECK(!strcmp(info.name, "quantized") && info.cpu_name && info.arena_bytes == QUANTIZED_ARENA_BYTES);
  CHECK(info.input_count == QUANTIZED_INPUT_COUNT && info.output_count == 1 && info.label_count == 3);
  CHECK(lite_get_label(model, 2, &text) == LITE_OK && !strcmp(text, "\"Z\xc3\xbcrich\" %s */"));
  CHECK(lite_get_label(model, 1, &text) == LITE_OK && !*text);
  CHECK(lite_get_label(model, QUANTIZED_LABEL_COUNT, &text) == LITE_OUT_OF_RANGE_ERROR);
  CHECK(lite_find_metadata(model, "author", &text) == LITE_OK && !strcmp(text, "a\nb"));
  CHECK(lite_find_metadata(model, "auth", &text) == LITE_OUT_OF_RANGE_ERROR);
  CHECK(lite_get_metadata(model, 1, &key, &text) == LITE_OK && !strcmp(key, "author"));
  CHECK(lite_get_metadata(model, info.metadata_count, &key, &text) == LITE_OUT_OF_RANGE_ERROR);
  CHECK_OK(lite_get_input_spec(model, 0, &tensor));
  CHECK(!strcmp(tensor.name, "x */\n#error \\") && tensor.dtype == LITE_INT8 && !tensor.data);
  CHECK(tensor.scale == 0.5f && tensor.zero_point == -3 && tensor.quantized_axis == -1);
  CHECK(tensor.rank == 2 && tensor.dims[0] == 2 && tensor.dims[1] == 3 && tensor.byte_count == 6);
  CHECK_OK(lite_get_output_spec(model, 0, &tensor));
  CHECK(tensor.scale == 0 && tensor.scale_count == 3 && tensor.quantized_axis == 1);
  CHECK(tensor.scales[2] == 4 && tensor.zero_points[2] == 30);
  CHECK(lite_get_output_spec(model, 1, &tensor) == LITE_OUT_OF_RANGE_ERROR);
  CHECK_OK(lite_get_input_spec(pair_get_model(), 1, &tensor));
  CHECK(tensor.dims[0] == -1 && tensor.dims[1] == 4 && tensor.scale_count == 0 && !tensor.scales);
  CHECK(!strcmp(lite_get_status_name(LITE_STATE_ERROR), "LITE_STATE_ERROR"));
  for (lite_status status = -2; status < 12; status++) {
    CHECK(!strcmp(lite_get_status_name(status), pair_get_status_name(status)));
  }
}

static void test_null_and_wrong_arguments(void) {
  const lite_model *model = quantized_get_model();
  size_t index;
  const char *text;
  const int32_t *offsets;
  CHECK_OK(lite_create_predictor(model, DEFAULTS, &predictor));
  const lite_status statuses[] = {
      lite_create_predictor(NULL, NULL, &predictor), lite_create_predictor(model, NULL, NULL),
      lite_get_model_info(model, NULL), lite_get_input_spec(model, 0, NULL),
      lite_get_output_spec(model, 0, NULL), lite_get_label(model, 0, NULL),
      lite_get_metadata(model, 0, &text, NULL), lite_find_metadata(model, NULL, &text),
      lite_run(NULL), quantized_run(NULL), lite_destroy_predictor(NULL),
      quantized_destroy_predictor(NULL), quantized_reset_state(NULL), quantized_set_seed(NULL, 1),
      lite_get_input(predictor, 0, NULL), lite_get_output(predictor, 0, NULL),
      lite_find_input(predictor, NULL, &index), lite_find_output(predictor, "y", NULL),
      lite_resize_input(predictor, 0, NULL, 2), lite_bind_input(predictor, 0, NULL, 6),
      lite_set_frame(predictor, 0, NULL, 1, 1, 3), lite_get_arena_bytes(predictor, NULL),
  };
  for (size_t i = 0; i < COUNT(statuses); i++) CHECK(statuses[i] == LITE_MISSING_ARGUMENT_ERROR);
  CHECK(has_message(NULL, "live predictor") && strstr(pair_get_error_message(predictor), "live"));
  CHECK(pair_run(predictor) == LITE_STATE_ERROR);
  CHECK_ERROR(lite_get_input(predictor, 1090, &tensor), OUT_OF_RANGE, "less than 1, but is 1090");
  CHECK_ERROR(lite_get_output(predictor, SIZE_MAX, &tensor), OUT_OF_RANGE, "output index");
  CHECK_ERROR(lite_find_output(predictor, "z", &index), OUT_OF_RANGE, "its outputs are ['y']");
  CHECK(lite_find_output(predictor, "y", &index) == LITE_OK && index == 0);
  CHECK(lite_find_input(predictor, "signature_name", &index) == LITE_OK && index == 0);
  CHECK_OK(resize_matrix(0, 2, 3));
  CHECK_ERROR(resize_matrix(0, 2, INT64_MIN), INPUT, "axis 1 cannot have the size -9223372036854775808");
  CHECK_ERROR(lite_resize_input(predictor, 0, tensor.dims, 3), INPUT, "rank must be 2, but is 3");
  CHECK_ERROR(lite_set_frame(predictor, 0, &index, 1, 1, 3), UNSUPPORTED, "--pixel-input");
  CHECK_ERROR(lite_set_input_lod(predictor, 0, 0, NULL, 0), OUT_OF_RANGE, "less than 0");
  CHECK_ERROR(lite_get_output_lod(predictor, 0, 0, &offsets, &index), OUT_OF_RANGE, "less than 0");
  CHECK_OK(lite_run(predictor));
  CHECK_OK(lite_destroy_predictor(predictor));
}

static void test_options_and_arena(void) {
  static char arena[TOTAL_ARENA_BYTES];
  char message[100];
  size_t byte_count;
  lite_options options = make_options(arena, sizeof arena - 1, 0);
  options.error_buffer = message, options.error_buffer_bytes = sizeof message;
  CHECK(total_create_predictor(&options, &predictor) == LITE_MEMORY_LIMIT_ERROR && !predictor);
  CHECK(sscanf(message, "the predictor needs at least %zu", &byte_count) == 1);
  CHECK(byte_count == sizeof arena);
  options.arena_bytes = 0, options.error_buffer_bytes = 8;
  CHECK(total_create_predictor(&options, &predictor) == LITE_MEMORY_LIMIT_ERROR);
  CHECK(!strcmp(message, "the pre"));
  options = make_options(NULL, 0, sizeof arena - 1);
  CHECK(total_create_predictor(&options, &predictor) == LITE_MEMORY_LIMIT_ERROR);
  options = make_options(NULL, sizeof arena, 0);
  CHECK(total_create_predictor(&options, &predictor) == LITE_MISSING_ARGUMENT_ERROR);
  options.arena = arena, options.thread_count = 65;
  CHECK(total_create_predictor(&options, &predictor) == LITE_INPUT_ERROR);
  options.thread_count = 0;
  CHECK_OK(total_create_predictor(&options, &predictor));
  CHECK(lite_get_arena_bytes(predictor, &byte_count) == LITE_OK && byte_count == sizeof arena);
  char *input = (char *)get_input_data(0);
  CHECK(arena < input && input < arena + sizeof arena);
  CHECK_OK(lite_destroy_predictor(predictor));
  CHECK(lite_run(predictor) == LITE_STATE_ERROR && total_destroy_predictor(predictor) == LITE_STATE_ERROR);
}

static void test_state_and_bound_buffers(void) {
  float input[5] = {1, 2, 3, 4}, output[4];
  lite_predictor *other;
  CHECK_OK(lite_create_predictor(total_get_model(), DEFAULTS, &predictor));
  CHECK_OK(lite_create_predictor(total_get_model(), DEFAULTS, &other));
  CHECK_ERROR(lite_bind_input(predictor, 0, input, 15), INPUT, "at least 16 bytes, but has 15");
  CHECK_ERROR(lite_bind_input(predictor, 0, (char *)input + 1, 16), INPUT, "aligned to 4 bytes");
  CHECK_OK(lite_bind_input(predictor, 0, input, sizeof input));
  CHECK_OK(lite_bind_output(predictor, 0, input + 1, sizeof output));
  CHECK_ERROR(lite_run(predictor), INPUT, "overlaps");
  CHECK_OK(lite_bind_output(predictor, 0, output, sizeof output));
  CHECK(get_input_data(0) == input && get_output_floats(0) == output);
  CHECK(lite_run(predictor) == LITE_OK && lite_run(predictor) == LITE_OK && output[3] == 108);
  CHECK(lite_run(other) == LITE_OK && lite_get_output(other, 0, &tensor) == LITE_OK);
  CHECK(((float *)tensor.data)[3] == 100);
  CHECK(lite_reset_state(predictor) == LITE_OK && lite_run(predictor) == LITE_OK && output[3] == 104);
  CHECK_OK(lite_bind_output(predictor, 0, NULL, 0));
  CHECK(lite_run(predictor) == LITE_OK && output[3] == 104 && get_output_floats(0)[3] == 108);
  CHECK_OK(lite_bind_input(predictor, 0, get_output_floats(0), sizeof output));
  CHECK_ERROR(lite_run(predictor), INPUT, "overlaps");
  CHECK(lite_destroy_predictor(predictor) == LITE_OK && lite_destroy_predictor(other) == LITE_OK);
}

static void test_dynamic_shapes(const lite_options *options) {
  float output[2 * 4];
  CHECK_OK(lite_create_predictor(pair_get_model(), options, &predictor));
  CHECK(get_input_data(0) && tensor.dims[0] == 1 && lite_run(predictor) == LITE_OK);
  CHECK(get_output_floats(1) && tensor.rank == 1 && tensor.dims[0] == 4); /* It is squeezed. */
  CHECK_OK(resize_matrix(1, 50, 4));
  float *right = (float *)get_input_data(1);
  right[199] = 3;
  CHECK_ERROR(lite_run(predictor), INPUT, "is 1, but another axis with the same name is 50");
  CHECK_OK(resize_matrix(0, 50, 4));
  ((float *)get_input_data(0))[199] = 4;
  CHECK(lite_run(predictor) == LITE_OK && get_input_data(1) == right);
  CHECK(get_output_floats(0)[199] == 7 && tensor.dims[0] == 50 && tensor.byte_count == 800);
  CHECK(get_output_floats(1) && tensor.rank == 2);
  CHECK_OK(lite_bind_output(predictor, 0, output, sizeof output));
  CHECK_ERROR(lite_run(predictor), INPUT, "at least 800 bytes, but has 32");
  CHECK_ERROR(resize_matrix(0, 1 << 30, 4), MEMORY_LIMIT, "element count");
  CHECK_ERROR(resize_matrix(0, -1, 4), INPUT, "float32[rows,4]): axis 0 cannot have the size -1");
  for (size_t index = 0; index < 2; index++) CHECK_OK(resize_matrix(index, 10000, 4));
  CHECK_ERROR(lite_run(predictor), MEMORY_LIMIT, "allows 100000");
  for (size_t index = 0; index < 2; index++) CHECK_OK(resize_matrix(index, 2, 4));
  for (size_t index = 0; index < 2; index++) ((float *)get_input_data(index))[7] = 5;
  CHECK(lite_run(predictor) == LITE_OK && output[7] == 10);
  CHECK_OK(lite_bind_output(predictor, 0, NULL, 0));
  CHECK(lite_run(predictor) == LITE_OK && get_output_floats(0) != output && get_output_floats(0)[7] == 10);
  CHECK_OK(lite_destroy_predictor(predictor));
}

static lite_status run_growth(int64_t row_count, int64_t iteration_count) {
  *(int64_t *)get_input_data(1) = row_count, *(int64_t *)get_input_data(2) = iteration_count;
  *(uint8_t *)get_input_data(3) = 1;
  return lite_run(predictor);
}

static void test_shapes_from_data(const lite_options *options) {
  CHECK_OK(lite_create_predictor(growth_get_model(), options, &predictor));
  CHECK(!get_output_floats(0) && tensor.dims[0] == 0 && tensor.dims[1] == 5);
  CHECK_ERROR(lite_bind_output(predictor, 0, &tensor, 8), UNSUPPORTED, "depends on data");
  CHECK_OK(resize_matrix(0, 10, 5));
  ((float *)get_input_data(0))[49] = 1;
  CHECK_ERROR(run_growth(1001, 1), INPUT, "the row count must be in [0, 1000], but is 1001");
  CHECK_ERROR(run_growth(11, 1), INPUT, "");
  CHECK_ERROR(run_growth(10, 1000), MEMORY_LIMIT, "allows 100000");
  CHECK(!get_output_floats(0) && tensor.byte_count == 0);
  CHECK(run_growth(10, 20) == LITE_OK && get_output_floats(0)[210 * 5 - 1] == 8 && tensor.dims[0] == 210);
  CHECK_OK(lite_bind_input(predictor, 0, tensor.data, tensor.byte_count));
  CHECK_ERROR(lite_run(predictor), INPUT, "workspace");
  CHECK_OK(lite_destroy_predictor(predictor));
}

static void test_arena_constant_covers_bounded_data(void) {
  static char arena[NONZERO_ARENA_BYTES];
  lite_options options = make_options(arena, sizeof arena, 0);
  CHECK_OK(lite_create_predictor(nonzero_get_model(), &options, &predictor));
  memset(get_input_data(0), 1, 300 * sizeof(float));
  CHECK(lite_run(predictor) == LITE_OK && get_output_floats(0) && tensor.dims[1] == 300);
  CHECK(((int64_t *)tensor.data)[299] == 598 && lite_destroy_predictor(predictor) == LITE_OK);
}

static void test_invalid_starting_shape(void) {
  const int64_t dims[] = {1, 1, 3, 4};
  CHECK_OK(lite_create_predictor(pooling_get_model(), DEFAULTS, &predictor));
  CHECK(!*lite_get_error_message(predictor));
  CHECK_ERROR(lite_run(predictor), INPUT, "cannot run with these input shapes: node");
  CHECK(lite_get_output(predictor, 0, &tensor) == LITE_INPUT_ERROR);
  CHECK(lite_resize_input(predictor, 0, dims, 4) == LITE_OK && lite_run(predictor) == LITE_OK);
  CHECK_OK(lite_destroy_predictor(predictor));
}

static void test_lod(void) {
  const int32_t outer[] = {0, 1, 3}, inner[] = {0, 2, 2, 5}, falling[] = {0, 3, 2, 5}, *offsets;
  size_t count;
  CHECK_OK(lite_create_predictor(words_get_model(), DEFAULTS, &predictor));
  CHECK(WORDS_INPUT_COUNT == 1 && resize_matrix(0, 5, 2) == LITE_OK);
  CHECK_OK(lite_get_output_lod(predictor, 0, 0, &offsets, &count));
  CHECK(count == 2 && offsets[1] == 1 && get_output_floats(0) && tensor.lod_level == 1);
  CHECK_OK(lite_set_input_lod(predictor, 0, 0, outer, COUNT(outer)));
  CHECK_ERROR(lite_run(predictor), OUT_OF_RANGE, "level 0 of the LoD must rise from 0 to 1");
  CHECK_OK(lite_set_input_lod(predictor, 0, 1, falling, COUNT(falling)));
  CHECK_ERROR(lite_run(predictor), OUT_OF_RANGE, "level 1 of the LoD must rise from 0 to 5");
  CHECK_OK(lite_set_input_lod(predictor, 0, 1, inner, COUNT(inner)));
  CHECK(lite_run(predictor) == LITE_OK && get_output_floats(0) && tensor.dims[0] == 3);
  CHECK_OK(lite_get_output_lod(predictor, 0, 0, &offsets, &count));
  CHECK(count == COUNT(outer) && !memcmp(offsets, outer, sizeof outer));
  CHECK_ERROR(lite_set_input_lod(predictor, 0, 2, inner, 4), OUT_OF_RANGE, "less than 2, but is 2");
  CHECK_ERROR(lite_set_input_lod(predictor, 0, 0, NULL, 4), MISSING_ARGUMENT, "offsets");
  CHECK_OK(resize_matrix(0, 4, 2));
  CHECK_ERROR(lite_run(predictor), OUT_OF_RANGE, "rise from 0 to 4");
  CHECK_OK(lite_destroy_predictor(predictor));
}

static void test_frames(void) {
  enum { HEIGHT = 5, ROW_BYTES = 7 * 3, STRIDE = 32 };
  uint8_t packed[HEIGHT * ROW_BYTES];
  uint8_t *padded = (uint8_t *)malloc((HEIGHT - 1) * STRIDE + ROW_BYTES);
  float expected[3 * 4 * 4];
  for (size_t i = 0; i < sizeof packed; i++) {
    padded[i / ROW_BYTES * STRIDE + i % ROW_BYTES] = packed[i] = (uint8_t)(i * 37);
  }
  CHECK_OK(lite_create_predictor(frame_get_model(), DEFAULTS, &predictor));
  CHECK_OK(lite_set_frame(predictor, 0, packed, HEIGHT, 7, ROW_BYTES));
  CHECK(lite_run(predictor) == LITE_OK && get_input_data(0) == packed && tensor.dims[1] == 7);
  memcpy(expected, get_output_floats(0), sizeof expected);
  memset(packed, 0, sizeof packed);
  CHECK(lite_run(predictor) == LITE_OK && memcmp(expected, get_output_floats(0), sizeof expected));
  CHECK_OK(lite_set_frame(predictor, 0, padded, HEIGHT, 7, STRIDE));
  CHECK(lite_run(predictor) == LITE_OK && !memcmp(expected, get_output_floats(0), sizeof expected));
  CHECK_ERROR(lite_set_frame(predictor, 0, padded, HEIGHT, 7, 20), INPUT, "at least 21, but is 20");
  CHECK_ERROR(lite_set_frame(predictor, 0, padded, HEIGHT, 7, (size_t)-32), INPUT, "row_stride");
  CHECK_ERROR(lite_set_frame(predictor, 0, padded, 0, 7, STRIDE), INPUT, "axis 0");
  CHECK_ERROR(lite_set_frame(predictor, 0, padded, SIZE_MAX, 7, STRIDE), INPUT, "axis 0");
  CHECK_OK(lite_destroy_predictor(predictor));
  free(padded);
}

static float draw_number(void) {
  CHECK_OK(lite_run(predictor));
  return *get_output_floats(0);
}

static void test_seed(void) {
  CHECK_OK(lite_create_predictor(noise_get_model(), DEFAULTS, &predictor));
  float first = draw_number();
  CHECK(draw_number() != first && lite_set_seed(predictor, 0) == LITE_OK && draw_number() == first);
  CHECK_OK(lite_set_seed(predictor, (uint64_t)1 << 40));
  float seeded = draw_number();
  CHECK(seeded != first && lite_reset_state(predictor) == LITE_OK && draw_number() == seeded);
  CHECK_OK(lite_destroy_predictor(predictor));
}

static void test_forked_child(void) {
#ifndef _WIN32
  int status;
  lite_options options = make_options(NULL, 0, 0);
  options.thread_count = 2;
  CHECK_OK(lite_create_predictor(convolution_get_model(), &options, &predictor));
  CHECK_OK(lite_run(predictor));
  if (fork() == 0) _exit(lite_run(predictor) || lite_destroy_predictor(predictor));
  CHECK(wait(&status) > 0 && status == 0 && lite_destroy_predictor(predictor) == LITE_OK);
#endif
}

/* An argument adds the tests that an emulator or Valgrind cannot run. */
int main(int argc, char **argv) {
  static char arena[100000];
  const lite_options limits[] = {make_options(NULL, 0, sizeof arena), make_options(arena, sizeof arena, 0)};
  test_model_description();
  test_null_and_wrong_arguments();
  test_options_and_arena();
  test_state_and_bound_buffers();
  for (size_t i = 0; i < COUNT(limits); i++) {
    test_dynamic_shapes(&limits[i]);
    test_shapes_from_data(&limits[i]);
  }
  test_arena_constant_covers_bounded_data();
  test_invalid_starting_shape();
  test_lod();
  test_frames();
  test_seed();
  if (argc > 1 && argv[1]) test_forked_child();
  return 0;
}
