// The shapes of bench/workloads.json, and how much work each one is.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace softlane::measure {

// q is [batch, q_heads, n, d]; k and v are [batch, kv_heads, m, d].
struct AttentionWorkload {
  std::string name;
  std::string group;  // "encoder", "causal", "decode", "prefill" or "models"
  int64_t batch = 1;
  int64_t q_heads = 1;
  int64_t kv_heads = 1;
  int64_t n = 1;
  int64_t m = 1;
  int64_t d = 1;
  bool causal = false;  // the queries are the last n of the m positions
  int64_t d_v = 0;      // unless 0, v is a view of the first d_v elements of k, as in MLA
  bool sinks = false;

  [[nodiscard]] int64_t value_dim() const { return d_v > 0 ? d_v : d; }

  // Of the two matrix products, over the visible pairs only.
  [[nodiscard]] double flops() const;
  // Of k and v in f32: what a decode step has to read.
  [[nodiscard]] double kv_bytes() const;
};

struct SoftmaxWorkload {
  std::string name;
  std::string group;
  int64_t rows = 1;
  int64_t cols = 1;

  // Of the input in f32. A copy of as many bytes is the limit.
  [[nodiscard]] double bytes() const;
};

const std::vector<AttentionWorkload>& attention_workloads();
// Decode steps of real models. They are not among attention_workloads(): see subjects.h.
const std::vector<AttentionWorkload>& model_workloads();
const std::vector<SoftmaxWorkload>& softmax_workloads();

// These throw std::invalid_argument for an unknown name.
AttentionWorkload attention_workload(const std::string& name);
SoftmaxWorkload softmax_workload(const std::string& name);

}  // namespace softlane::measure
