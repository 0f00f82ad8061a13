// ggml graphs over the caller's arrays, planned once and then computed again and again.
#include <ggml-cpu.h>
#include <ggml.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

#include "adapter.h"

namespace {

class Graph {
 public:
  Graph() : context_(ggml_init({size_t{1} << 20, nullptr, /*no_alloc=*/true})) {}
  Graph(const Graph&) = delete;
  ~Graph() {
    ggml_threadpool_free(pool_);
    ggml_free(context_);
    for (void* block : memory_) std::free(block);
  }

  [[nodiscard]] ggml_context* context() const { return context_; }

  // The innermost axis comes first, as everywhere in ggml. Null data gives no tensor.
  ggml_tensor* input(void* data, ggml_type type, const std::vector<int64_t>& shape) {
    if (data == nullptr) return nullptr;
    ggml_tensor* tensor = ggml_new_tensor(context_, type, shape.size(), shape.data());
    tensor->data = data;
    return tensor;
  }

  void* allocate(size_t bytes) {
    return memory_.emplace_back(std::aligned_alloc(64, (bytes / 64 + 1) * 64));
  }

  void plan(ggml_tensor* result, void* out, int threads) {
    result->data = out;
    graph_ = ggml_new_graph(context_);
    ggml_build_forward_expand(graph_, result);
    ggml_threadpool_params parameters = ggml_threadpool_params_default(threads);
    pool_ = ggml_threadpool_new(&parameters);
    plan_ = ggml_graph_plan(graph_, threads, pool_);
    plan_.work_data = static_cast<uint8_t*>(allocate(plan_.work_size));
  }

  void compute() { ggml_graph_compute(graph_, &plan_); }

 private:
  ggml_context* context_;
  ggml_cgraph* graph_ = nullptr;
  ggml_threadpool* pool_ = nullptr;
  ggml_cplan plan_{};
  std::vector<void*> memory_;
};

template <class Build>
AdapterCall* planned(void* out, int64_t threads, const Build& build) {
  return adapt([&] {
    ggml_cpu_init();
    const auto graph = std::make_shared<Graph>();
    graph->plan(build(*graph), out, threads);
    return [graph] { graph->compute(); };
  });
}

}  // namespace

struct Sizes {
  int64_t batch, q_heads, kv_heads, n, m, d, value_dim;
};

ADAPTER_API AdapterCall* flash_attention(const Sizes* s, void* q, void* k, void* v, void* mask,
                                         void* out, int64_t threads) {
  return planned(out, threads, [&](Graph& graph) {
    return ggml_flash_attn_ext(
        graph.context(), graph.input(q, GGML_TYPE_F32, {s->d, s->n, s->q_heads, s->batch}),
        graph.input(k, GGML_TYPE_F32, {s->d, s->m, s->kv_heads, s->batch}),
        graph.input(v, GGML_TYPE_F32, {s->value_dim, s->m, s->kv_heads, s->batch}),
        graph.input(mask, GGML_TYPE_F16, {s->m, s->n}), 1 / std::sqrt(s->d), 0, 0);
  });
}

// As llama.cpp does without flash attention: v is stored transposed.
ADAPTER_API AdapterCall* unfused_attention(const Sizes* s, void* q, void* k, void* v, void* mask,
                                           void* out, int64_t threads) {
  return planned(out, threads, [&](Graph& graph) {
    ggml_tensor* scores = ggml_mul_mat(
        graph.context(), graph.input(k, GGML_TYPE_F32, {s->d, s->m, s->kv_heads, s->batch}),
        graph.input(q, GGML_TYPE_F32, {s->d, s->n, s->q_heads, s->batch}));
    scores->data = graph.allocate(ggml_nbytes(scores));
    ggml_tensor* weights = ggml_soft_max_ext_inplace(graph.context(), scores,
                                                     graph.input(mask, GGML_TYPE_F16, {s->m, s->n}),
                                                     1 / std::sqrt(s->d), 0);
    return ggml_mul_mat(graph.context(),
                        graph.input(v, GGML_TYPE_F32, {s->m, s->value_dim, s->kv_heads, s->batch}),
                        weights);
  });
}

ADAPTER_API AdapterCall* softmax(int64_t heads, int64_t rows, int64_t cols, void* x, void* mask,
                                 void* out, int64_t threads) {
  return planned(out, threads, [&](Graph& graph) {
    // It shares out the rows of each head, so without a mask one long head suits it best.
    const auto shape =
        mask != nullptr ? std::vector{cols, rows, heads} : std::vector{cols, rows * heads};
    return ggml_soft_max_ext(graph.context(), graph.input(x, GGML_TYPE_F32, shape),
                             graph.input(mask, GGML_TYPE_F32, {cols, rows}), 1, 0);
  });
}
