/* The functions for language models. `decoder` is one, and `plain` is not. */
#include <string.h>

#include "check.h"
#include "models.h"

static float run_token(lite_predictor *predictor, int64_t token_id) {
  lite_tensor tensor;
  CHECK_OK(lite_get_input(predictor, 0, &tensor));
  *(int64_t *)tensor.data = token_id;
  CHECK_OK(lite_run(predictor));
  CHECK_OK(lite_get_output(predictor, 0, &tensor));
  return ((const float *)tensor.data)[5];
}

int main(void) {
  lite_predictor *predictor;
  size_t length;
  CHECK_OK(lite_create_predictor(decoder_get_model(), NULL, &predictor));
  float first_logit = run_token(predictor, 7), second_logit = run_token(predictor, 8);
  CHECK(lite_get_cache_length(predictor, &length) == LITE_OK && length == 2);
  CHECK(lite_get_cache_length(predictor, NULL) == LITE_MISSING_ARGUMENT_ERROR);
  CHECK(lite_truncate_cache(predictor, SIZE_MAX) == LITE_OUT_OF_RANGE_ERROR);
  CHECK(lite_truncate_cache(predictor, 3) == LITE_OUT_OF_RANGE_ERROR);
  CHECK(!strcmp(lite_get_error_message(predictor), "length must be at most 2, but is 3"));
  CHECK(lite_truncate_cache(predictor, 1) == LITE_OK && run_token(predictor, 8) == second_logit);
  CHECK(lite_reset_state(predictor) == LITE_OK && run_token(predictor, 7) == first_logit);
  for (int count = 1; count < DECODER_CONTEXT_LENGTH; count++) run_token(predictor, 7);
  CHECK(lite_run(predictor) == LITE_OUT_OF_RANGE_ERROR);
  CHECK(lite_get_cache_length(predictor, &length) == LITE_OK && length == DECODER_CONTEXT_LENGTH);
  CHECK_OK(lite_destroy_predictor(predictor));

  lite_token token;
  CHECK_OK(lite_get_token(decoder_get_model(), 0, &token));
  CHECK(token.is_stop && token.byte_count == 0);
  CHECK_OK(lite_get_token(decoder_get_model(), 261, &token));
  CHECK(!token.is_stop && token.byte_count == 5 && !strcmp(token.text, "hello"));
  CHECK(lite_get_token(decoder_get_model(), 288, &token) == LITE_OUT_OF_RANGE_ERROR);
  CHECK(lite_get_token(decoder_get_model(), 0, NULL) == LITE_MISSING_ARGUMENT_ERROR);

  CHECK(lite_get_token(plain_get_model(), 0, &token) == LITE_UNSUPPORTED_ERROR);
  CHECK_OK(lite_create_predictor(plain_get_model(), NULL, &predictor));
  CHECK(lite_truncate_cache(predictor, 0) == LITE_UNSUPPORTED_ERROR);
  CHECK(lite_get_cache_length(predictor, &length) == LITE_UNSUPPORTED_ERROR);
  CHECK_OK(lite_destroy_predictor(predictor));
  return 0;
}
