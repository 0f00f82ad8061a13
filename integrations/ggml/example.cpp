// Runs softlane_ggml_attention beside ggml_flash_attn_ext, over a KV cache laid out as llama.cpp's
// is: f16, a row of all heads for each token, and longer than what it holds.
// usage: ggml_example [THREADS]
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <sstream>
#include <vector>

#include "softlane_ggml.h"

namespace {

struct Case {
  const char* name;
  int64_t sequences, heads, kv_heads, queries, keys, dim;
  bool masked = true;
  float softcap = 0;
};

constexpr Case kCases[] = {
    {"prefill", 1, 9, 3, 512, 512, 64},
    {"chunk after a prefix", 1, 8, 2, 37, 301, 128},
    {"decode", 1, 32, 8, 1, 4096, 128},
    {"decode, one KV head", 1, 8, 1, 1, 1000, 64},
    {"two sequences, softcap", 2, 4, 2, 5, 77, 80, true, 2},
    {"no mask", 1, 3, 3, 2, 50, 40, false},
};

// ggml rounds the queries to f16 for an f16 cache, and may sum the values in f16 too. Given the
// same numbers as f32, it computes in f32 as softlane always does.
constexpr float kToleranceOverF16 = 1e-2F;
constexpr float kToleranceOverF32 = 1e-5F;

ggml_tensor* normal(ggml_tensor* tensor, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> distribution;
  for (int i = 0; i < ggml_nelements(tensor); ++i) {
    ggml_set_f32_1d(tensor, i, ggml_fp16_to_fp32(ggml_fp32_to_fp16(distribution(random))));
  }
  return tensor;
}

// [dim, keys, kv_heads, sequences], as a view of the cache.
ggml_tensor* cached(ggml_context* context, const Case& c, ggml_type type, unsigned seed) {
  ggml_tensor* cache =
      normal(ggml_new_tensor_4d(context, type, c.dim, c.kv_heads, c.keys + 19, c.sequences), seed);
  return ggml_view_4d(context, cache, c.dim, c.keys, c.kv_heads, c.sequences, cache->nb[2],
                      cache->nb[1], cache->nb[3], 0);
}

// Causal, and each later sequence also hides a few first keys.
ggml_tensor* mask_of(ggml_context* context, const Case& c) {
  if (!c.masked) return nullptr;
  ggml_tensor* mask = ggml_new_tensor_4d(context, GGML_TYPE_F16, c.keys, c.queries, 1, c.sequences);
  for (int i = 0; i < ggml_nelements(mask); ++i) {
    const int64_t key = i % c.keys;
    const int64_t position = i / c.keys % c.queries + c.keys - c.queries;
    const int64_t sequence = i / c.keys / c.queries;
    ggml_set_f32_1d(mask, i, key >= 3 * sequence && key <= position ? 0 : -INFINITY);
  }
  return mask;
}

struct Outcome {
  std::vector<float> values;
  double milliseconds = INFINITY;
};

Outcome compute(ggml_context* context, ggml_tensor* node, int threads, int repeats = 1) {
  ggml_cgraph* graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, node);
  ggml_cplan plan = ggml_graph_plan(graph, threads, nullptr);
  std::vector<uint8_t> work(plan.work_size);
  plan.work_data = work.data();
  float* values = ggml_get_data_f32(node);
  std::fill_n(values, ggml_nelements(node), NAN);
  Outcome outcome;
  for (int i = 0; i < repeats; ++i) {
    const int64_t start = ggml_time_us();
    if (ggml_graph_compute(graph, &plan) != GGML_STATUS_SUCCESS) std::abort();
    outcome.milliseconds = std::min(outcome.milliseconds, (ggml_time_us() - start) / 1e3);
  }
  outcome.values.assign(values, values + ggml_nelements(node));
  return outcome;
}

float largest_difference(const Outcome& a, const Outcome& b) {
  float largest = 0;
  for (size_t i = 0; i < a.values.size(); ++i) {
    const float difference = std::abs(a.values[i] - b.values[i]);
    largest = std::max(largest, std::isnan(difference) ? INFINITY : difference);
  }
  return largest;
}

bool check(const Case& c, int threads) {
  const ggml_context_ptr owner(ggml_init({size_t{128} << 20, nullptr, false}));
  ggml_context* context = owner.get();
  ggml_tensor* q =
      ggml_new_tensor_4d(context, GGML_TYPE_F32, c.dim, c.heads, c.queries, c.sequences);
  q = ggml_permute(context, normal(q, 1), 0, 2, 1, 3);
  ggml_tensor* k = cached(context, c, GGML_TYPE_F16, 2);
  ggml_tensor* v = cached(context, c, GGML_TYPE_F16, 3);
  ggml_tensor* mask = mask_of(context, c);
  const float scale = 1 / std::sqrt(static_cast<float>(c.dim));

  ggml_tensor* node = softlane_ggml_attention(context, q, k, v, mask, scale, c.softcap);
  if (node == nullptr) return std::printf("%s: refused\n", c.name), false;
  const Outcome ours = compute(context, node, threads, 5);
  const Outcome theirs = compute(
      context, ggml_flash_attn_ext(context, q, k, v, mask, scale, 0, c.softcap), threads, 5);
  ggml_tensor* in_f32 =
      ggml_flash_attn_ext(context, q, cached(context, c, GGML_TYPE_F32, 2),
                          cached(context, c, GGML_TYPE_F32, 3), mask, scale, 0, c.softcap);

  const float over_f16 = largest_difference(ours, theirs);
  const float over_f32 = largest_difference(ours, compute(context, in_f32, threads));
  bool passed = over_f16 <= kToleranceOverF16 && over_f32 <= kToleranceOverF32;
  for (const int count : {1, 2, 3, 5}) {
    passed = passed && compute(context, node, count).values == ours.values;
  }
  std::printf("| %-22s | %7d | %8.3f | %11.3f | %7.2fx | %9.1e | %9.1e |%s\n", c.name, threads,
              theirs.milliseconds, ours.milliseconds, theirs.milliseconds / ours.milliseconds,
              over_f16, over_f32, passed ? "" : " FAILED");
  return passed;
}

bool refuses_what_it_cannot_run() {
  const ggml_context_ptr owner(ggml_init({size_t{1} << 20, nullptr, true}));
  ggml_context* context = owner.get();
  ggml_tensor* q = ggml_new_tensor_2d(context, GGML_TYPE_F32, 64, 1);
  const auto takes = [&](ggml_type type, int64_t dim) {
    ggml_tensor* kv = ggml_new_tensor_2d(context, type, dim, 8);
    return softlane_ggml_attention(context, q, kv, kv, nullptr, 1, 0) != nullptr;
  };
  const bool passed =
      takes(GGML_TYPE_F16, 64) && !takes(GGML_TYPE_Q8_0, 64) && !takes(GGML_TYPE_F16, 32);
  if (!passed) std::puts("FAILED: it must take an f16 cache, and refuse a quantised or unfit one");
  return passed;
}

}  // namespace

int main(int argc, char** argv) {
  int threads = 0;
  std::istringstream argument(argc > 1 ? argv[1] : "2");
  if (argc > 2 || !(argument >> threads) || !argument.eof() || threads < 1 ||
      threads > GGML_MAX_N_THREADS) {
    std::fprintf(stderr, "usage: %s [THREADS], from 1 to %d\n", argv[0], GGML_MAX_N_THREADS);
    return 2;
  }
  ggml_cpu_init();
  std::puts(
      "| case                   | threads |  ggml ms | softlane ms | speed-up | error f16 | error "
      "f32 |\n"
      "| ---------------------- | ------- | -------- | ----------- | -------- | --------- | "
      "--------- |");
  bool passed = refuses_what_it_cannot_run();
  for (const Case& c : kCases) passed = check(c, threads) && passed;
  return passed ? 0 : 1;
}
