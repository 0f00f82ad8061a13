// Preloaded into llama-bench, this fills the first FILL_DEPTH tokens of the cache with normal
// random keys and values, instead of running the model on them. That part is not timed, and takes
// stock llama.cpp minutes at a depth of 8k. Tokens past that depth run as ever.
#include <dlfcn.h>
#include <ggml-backend.h>
#include <llama.h>

#include <cstdlib>
#include <map>
#include <random>
#include <string_view>
#include <vector>

#define ORIGINAL(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function))

namespace {

bool is_filling = false;

bool writes_the_cache(const ggml_tensor* node) {
  return node->op == GGML_OP_SET_ROWS &&
         std::string_view(node->view_src->name).starts_with("cache_");
}

// The rows' own memory cannot be filled in advance, because other tensors use it first.
void* random_floats(const ggml_tensor* rows) {
  constexpr size_t kPool = 1 << 21;
  static std::mt19937 random;
  static std::vector<float> pool = [] {
    std::vector<float> values(2 * kPool);
    std::normal_distribution<float> normal;
    for (float& value : values) value = normal(random);
    return values;
  }();
  GGML_ASSERT(rows->type == GGML_TYPE_F32 && ggml_nbytes(rows) <= kPool * sizeof(float));
  return &pool[random() % kPool];
}

}  // namespace

int32_t llama_process(llama_context* context, llama_process_type type, llama_batch_ext* batch) {
  static const auto original = ORIGINAL(llama_process);
  static const int depth = std::atoi(std::getenv("FILL_DEPTH"));
  is_filling = llama_memory_seq_pos_max(llama_get_memory(context), 0) + 1 < depth;
  return original(context, type, batch);
}

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t scheduler,
                                                   ggml_cgraph* graph) {
  static const auto original = ORIGINAL(ggml_backend_sched_graph_compute_async);
  if (!is_filling) return original(scheduler, graph);
  std::vector<ggml_tensor*> skipped;
  std::map<ggml_tensor*, void*> own_data;
  for (int i = 0; i < ggml_graph_n_nodes(graph); ++i) {
    ggml_tensor* node = ggml_graph_node(graph, i);
    if (writes_the_cache(node)) {
      ggml_tensor* rows = node->src[0];
      own_data.emplace(rows, rows->data);
      rows->data = random_floats(rows);
    } else if ((node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0) {
      node->flags &= ~GGML_TENSOR_FLAG_COMPUTE;
      skipped.push_back(node);
    }
  }
  GGML_ASSERT(!own_data.empty());
  const ggml_status status = original(scheduler, graph);
  for (ggml_tensor* node : skipped) node->flags |= GGML_TENSOR_FLAG_COMPUTE;
  for (const auto& [rows, data] : own_data) rows->data = data;
  return status;
}
