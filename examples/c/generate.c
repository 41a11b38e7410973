/* Continue a prompt with a language model, greedily: ./generate MAX_TOKEN_COUNT TOKEN_ID...

   In Python, TextGenerator(predictor).encode(prompt) returns the token ids. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { MAX_CHUNK_LENGTH = 256 }; /* The workspace grows with the number of tokens in a run. */

/* Append `token_ids` to the attention cache, and get the most likely next token. */
static lite_status predict_token(lite_predictor *predictor, const int64_t *token_ids, size_t count,
                                 int64_t *next_id) {
  lite_status status = LITE_OK;
  for (size_t start = 0; start < count && status == LITE_OK; start += MAX_CHUNK_LENGTH) {
    size_t length = count - start < MAX_CHUNK_LENGTH ? count - start : MAX_CHUNK_LENGTH;
    int64_t dims[] = {1, (int64_t)length};
    status = lite_resize_input(predictor, 0, dims, 2);
    if (status == LITE_OK) {
      status = lite_bind_input(predictor, 0, token_ids + start, length * sizeof *token_ids);
    }
    if (status == LITE_OK) status = lite_run(predictor);
  }
  lite_tensor output;
  if (status == LITE_OK) status = lite_get_output(predictor, 0, &output);
  if (status != LITE_OK) return status;
  const float *logits = output.data;
  int64_t best_id = 0;
  for (int64_t id = 1; id < output.dims[1]; id++) {
    if (logits[id] > logits[best_id]) best_id = id;
  }
  *next_id = best_id;
  return LITE_OK;
}

/* Print the bytes of `token`, with the control codes that a terminal would obey escaped. */
static void print_token(const lite_token *token) {
  static unsigned char previous_byte;
  for (size_t index = 0; index < token->byte_count; index++) {
    unsigned char byte = (unsigned char)token->text[index];
    int is_c0 = (byte < 0x20 && byte != '\n' && byte != '\t') || byte == 0x7f;
    int is_c1 = previous_byte == 0xc2 && byte < 0xa0;
    printf(is_c0 || is_c1 ? "\\x%02x" : "%c", byte);
    previous_byte = byte;
  }
  fflush(stdout);
}

/* `token_ids` starts with the prompt, and has space for MODEL_CONTEXT_LENGTH tokens. */
static int generate_text(lite_predictor *predictor, int64_t *token_ids, size_t count,
                         size_t max_token_count) {
  for (; max_token_count > 0; max_token_count--, count++) {
    if (count == MODEL_CONTEXT_LENGTH) {
      fprintf(stderr, "the text ends at the context length of %d tokens\n", MODEL_CONTEXT_LENGTH);
      break;
    }
    size_t cached_count = 0;
    lite_get_cache_length(predictor, &cached_count);
    if (predict_token(predictor, token_ids + cached_count, count - cached_count,
                      &token_ids[count]) != LITE_OK) {
      fprintf(stderr, "%s\n", lite_get_error_message(predictor));
      return 1;
    }
    lite_token token;
    if (lite_get_token(model_get_model(), (size_t)token_ids[count], &token) != LITE_OK) {
      fprintf(stderr, "the model has no tokenizer\n");
      return 1;
    }
    if (token.is_stop) break;
    print_token(&token);
  }
  putchar('\n');
  return 0;
}

static int parse_number(const char *text, int64_t *number) {
  char *end;
  *number = strtoll(text, &end, 10);
  return end != text && *end == '\0' && *number >= 0;
}

int main(int argc, char **argv) {
  static int64_t token_ids[MODEL_CONTEXT_LENGTH];
  int64_t max_token_count = 0;
  int is_valid = argc > 2 && argc - 2 < MODEL_CONTEXT_LENGTH;
  for (int index = 1; index < argc && is_valid; index++) {
    is_valid = parse_number(argv[index], index == 1 ? &max_token_count : &token_ids[index - 2]);
  }
  if (!is_valid) {
    fprintf(stderr, "usage: %s MAX_TOKEN_COUNT TOKEN_ID..., with fewer than %d ids\n", argv[0],
            MODEL_CONTEXT_LENGTH);
    return 2;
  }
  char message[200];
  lite_options options = {.error_buffer = message, .error_buffer_bytes = sizeof message};
  lite_predictor *predictor;
  if (lite_create_predictor(model_get_model(), &options, &predictor) != LITE_OK) {
    fprintf(stderr, "%s\n", message);
    return 1;
  }
  int exit_status = generate_text(predictor, token_ids, (size_t)argc - 2, (size_t)max_token_count);
  lite_destroy_predictor(predictor);
  return exit_status;
}
