// usage: logits MODEL TEXT_FILE CACHE_TYPE auto|off OUT_FILE STEP...
// Feeds the text to the model, STEP tokens at a time, and writes each token's logits as f32.
#include <llama.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

int main(int count, char** arguments) {
  llama_backend_init();
  llama_model* model = llama_model_load_from_file(arguments[1], llama_model_default_params());
  GGML_ASSERT(model != nullptr);
  const llama_vocab* vocabulary = llama_model_get_vocab(model);
  const std::string text = (std::ostringstream() << std::ifstream(arguments[2]).rdbuf()).str();
  std::vector<llama_token> tokens(text.size());
  tokens.resize(llama_tokenize(vocabulary, text.data(), text.size(), tokens.data(), tokens.size(),
                               true, false));

  llama_context_params options = llama_context_default_params();
  options.n_ctx = 2048;
  options.n_threads = options.n_threads_batch = 2;
  options.type_k = GGML_TYPE_F32;
  while (std::string(arguments[3]) != ggml_type_name(options.type_k)) {
    options.type_k = static_cast<ggml_type>(options.type_k + 1);
  }
  options.type_v = options.type_k;
  if (std::string(arguments[4]) == "off") options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  llama_context* context = llama_init_from_model(model, options);
  GGML_ASSERT(context != nullptr);

  std::ofstream out(arguments[5], std::ios::binary);
  llama_token* next = tokens.data();
  for (int i = 6; i < count; ++i) {
    const int step = std::stoi(arguments[i]);
    GGML_ASSERT(next + step <= tokens.data() + tokens.size());
    std::vector<int8_t> wanted(step, 1);
    llama_batch batch = llama_batch_get_one(next, step);
    batch.logits = wanted.data();
    GGML_ASSERT(llama_decode(context, batch) == 0);
    out.write(reinterpret_cast<const char*>(llama_get_logits(context)),
              sizeof(float) * step * llama_vocab_n_tokens(vocabulary));
    next += step;
  }
  llama_free(context);
  llama_model_free(model);
  return out.flush() ? 0 : 1;
}
