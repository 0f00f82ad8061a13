#include "measure/workloads.h"

#include <algorithm>
#include <stdexcept>

namespace softlane::measure {
namespace {

template <class Workload>
Workload named(const std::vector<Workload>& workloads, const std::string& name) {
  for (const Workload& workload : workloads) {
    if (workload.name == name) return workload;
  }
  throw std::invalid_argument("workload: none is named '" + name + "'");
}

}  // namespace

double AttentionWorkload::flops() const {
  const double seeing = std::min(n, m);  // causal queries before the first key see nothing
  const double pairs = causal ? seeing * m - seeing * (seeing - 1) / 2 : 1.0 * n * m;
  return 2.0 * batch * q_heads * (d + value_dim()) * pairs;
}

double AttentionWorkload::kv_bytes() const {
  return 2.0 * sizeof(float) * batch * kv_heads * m * d;
}

double SoftmaxWorkload::bytes() const { return 1.0 * sizeof(float) * rows * cols; }

const std::vector<AttentionWorkload>& attention_workloads() {
  static const std::vector<AttentionWorkload> workloads = {
#include "attention_workloads.inc"
  };
  return workloads;
}

const std::vector<AttentionWorkload>& model_workloads() {
  static const std::vector<AttentionWorkload> workloads = {
#include "model_workloads.inc"
  };
  return workloads;
}

const std::vector<SoftmaxWorkload>& softmax_workloads() {
  static const std::vector<SoftmaxWorkload> workloads = {
#include "softmax_workloads.inc"
  };
  return workloads;
}

AttentionWorkload attention_workload(const std::string& name) {
  return named(attention_workloads(), name);
}

SoftmaxWorkload softmax_workload(const std::string& name) {
  return named(softmax_workloads(), name);
}

}  // namespace softlane::measure
