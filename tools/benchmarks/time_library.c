/* Times model.o on the raw input in argv[1], for about argv[2] seconds.

   Prints the seconds from the start of main to the first result, the median seconds of a warm run,
   and the KiB of private memory after the first result. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

enum { MAX_RUN_COUNT = 100000 };

static double get_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Anonymous pages are those that no other process can share. Weights are file-backed. */
static long read_private_kibibytes(void) {
  char line[256];
  long size = -1;
  FILE *file = fopen("/proc/self/smaps_rollup", "r");
  while (file && fgets(line, sizeof line, file)) sscanf(line, "Anonymous: %ld", &size);
  if (file) fclose(file);
  return size;
}

static int compare_durations(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

int main(int argc, char **argv) {
  const double start = get_seconds();
  static double durations[MAX_RUN_COUNT];
  lite_predictor *predictor;
  lite_tensor input, output;
  FILE *file = argc == 3 ? fopen(argv[1], "rb") : NULL;
  if (!file || lite_create_predictor(model_get_model(), NULL, &predictor) ||
      lite_get_input(predictor, 0, &input) ||
      fread(input.data, 1, input.byte_count, file) != input.byte_count || lite_run(predictor) ||
      lite_get_output(predictor, 0, &output)) {
    return 1;
  }
  const double first_seconds = get_seconds() - start;
  const long private_kibibytes = read_private_kibibytes();
  size_t count = 0;
  for (double end = get_seconds() + atof(argv[2]); count < 3 || (count < MAX_RUN_COUNT && get_seconds() < end);) {
    double run_start = get_seconds();
    lite_run(predictor);
    durations[count++] = get_seconds() - run_start;
  }
  qsort(durations, count, sizeof *durations, compare_durations);
  printf("%.9f %.9f %ld\n", first_seconds, durations[count / 2], private_kibibytes);
  fclose(file);
  return lite_destroy_predictor(predictor);
}
