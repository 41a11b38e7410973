// Print the best class for the raw input tensor in a file: ./classify INPUT
//
// The model reads the program's own buffer, with no copy, and may use two threads.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <vector>

#include "model.h"

class Predictor {
 public:
  Predictor(const lite_model* model, size_t thread_count) {
    char message[200] = "";
    lite_options options{};
    options.thread_count = thread_count;
    options.error_buffer = message;
    options.error_buffer_bytes = sizeof message;
    lite_predictor* predictor;
    if (lite_create_predictor(model, &options, &predictor) != LITE_OK) throw std::runtime_error(message);
    handle_.reset(predictor);
  }

  // The result is valid until the next run.
  lite_tensor run(const std::vector<char>& input) {
    lite_tensor output;
    check_status(lite_bind_input(handle_.get(), 0, input.data(), input.size()));
    check_status(lite_run(handle_.get()));
    check_status(lite_get_output(handle_.get(), 0, &output));
    return output;
  }

 private:
  void check_status(lite_status status) const {
    if (status != LITE_OK) throw std::runtime_error(lite_get_error_message(handle_.get()));
  }

  std::unique_ptr<lite_predictor, lite_status (*)(lite_predictor*)> handle_{nullptr, model_destroy_predictor};
};

template <typename T>
std::vector<float> read_scores(const lite_tensor& tensor) {
  const T* elements = static_cast<const T*>(tensor.data);
  std::vector<float> scores(elements, elements + tensor.byte_count / sizeof(T));
  if (tensor.scale != 0) {
    for (float& score : scores) score = (score - tensor.zero_point) * tensor.scale;
  }
  return scores;
}

int main(int argc, char** argv) try {
  std::ifstream file(argc == 2 ? argv[1] : "", std::ios::binary);
  const std::vector<char> input(std::istreambuf_iterator<char>(file), {});
  if (input.empty()) throw std::runtime_error("usage: classify INPUT, which must be a readable file");
  Predictor predictor(model_get_model(), 2);
  const lite_tensor output = predictor.run(input);
  const auto scores = output.dtype == LITE_INT8    ? read_scores<int8_t>(output)
                      : output.dtype == LITE_UINT8 ? read_scores<uint8_t>(output)
                                                   : read_scores<float>(output);
  const size_t best = std::max_element(scores.begin(), scores.end()) - scores.begin();
  const char* label = "";
  lite_get_label(model_get_model(), best, &label);
  std::printf("%zu %.4f %s\n", best, scores[best], label);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
