/* Four threads run the first two models of models.h at once, and compare with serial results. */
#include <pthread.h>
#include <string.h>

#include "check.h"
#include "models.h"

enum { THREAD_COUNT = 4, RUN_COUNT = 40, MODEL_COUNT = 2 };

typedef struct {
  const lite_model *models[MODEL_COUNT];
  size_t thread_id, worker_count;
  uint64_t checksums[RUN_COUNT][MODEL_COUNT];
} task;

static uint64_t run_model(lite_predictor *predictor, size_t seed) {
  lite_tensor input, output;
  uint64_t checksum = 0;
  CHECK_OK(lite_get_input(predictor, 0, &input));
  const size_t item_bytes = input.dtype == LITE_FLOAT32 ? sizeof(float) : 1;
  for (size_t i = 0; i < input.byte_count / item_bytes; i++) {
    uint8_t value = (uint8_t)(i * (seed + 1) % (2 + 3 * seed));
    if (input.dtype == LITE_FLOAT32) ((float *)input.data)[i] = value;
    else ((uint8_t *)input.data)[i] = value;
  }
  CHECK_OK(lite_run(predictor));
  CHECK_OK(lite_get_output(predictor, 0, &output));
  for (size_t i = 0; i < output.byte_count; i++) checksum = checksum * 31 + ((uint8_t *)output.data)[i];
  return checksum;
}

static void *run_task(void *argument) {
  task *state = (task *)argument;
  lite_predictor *predictors[MODEL_COUNT];
  lite_options options = {0};
  options.thread_count = state->worker_count;
  for (size_t i = 0; i < MODEL_COUNT; i++) {
    CHECK_OK(lite_create_predictor(state->models[i], &options, &predictors[i]));
  }
  for (size_t run = 0; run < RUN_COUNT; run++) {
    for (size_t i = 0; i < MODEL_COUNT; i++) {
      size_t index = (i + state->thread_id) % MODEL_COUNT;
      state->checksums[run][index] = run_model(predictors[index], run + 11 * state->thread_id);
    }
  }
  for (size_t i = 0; i < MODEL_COUNT; i++) CHECK_OK(lite_destroy_predictor(predictors[i]));
  return NULL;
}

int main(void) {
  const lite_model *models[] = {MODELS};
  static task expected[THREAD_COUNT], actual[THREAD_COUNT];
  pthread_t threads[THREAD_COUNT];
  for (size_t id = 0; id < THREAD_COUNT; id++) {
    expected[id] = actual[id] = (task){{models[0], models[1]}, id, 1, {{0}}};
    actual[id].worker_count = 1 + id % 2;
    run_task(&expected[id]);
    for (size_t i = 0; i < MODEL_COUNT; i++) { /* The results must depend on the inputs. */
      size_t run = 1;
      while (run < RUN_COUNT && expected[id].checksums[run][i] == expected[id].checksums[0][i]) run++;
      CHECK(run < RUN_COUNT);
    }
  }
  for (size_t id = 0; id < THREAD_COUNT; id++) {
    CHECK(pthread_create(&threads[id], NULL, run_task, &actual[id]) == 0);
  }
  for (size_t id = 0; id < THREAD_COUNT; id++) {
    CHECK(pthread_join(threads[id], NULL) == 0);
    CHECK(memcmp(actual[id].checksums, expected[id].checksums, sizeof actual[id].checksums) == 0);
  }
  return 0;
}
