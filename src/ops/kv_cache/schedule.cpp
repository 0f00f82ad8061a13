#include "ops/kv_cache/schedule.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/check_tensor.h"
#include "dispatch/kernels.h"
#include "ops/attention/api.h"
#include "ops/kv_cache/reference.h"
#include "ops/quantize/schedule.h"

namespace softlane::detail {
namespace {

const KvCacheKernels& int8_kernels(const Execution& execution) {
  return execution.isa == SOFTLANE_ISA_REFERENCE ? reference::kKvCacheKernels
                                                 : kernels_for<KvCacheKernels>(execution.isa);
}

// The rows along the last two axes, from this index of all axes but the last on.
template <class... Index>
RowView rows_at(const Tensor& tensor, Index... index) {
  constexpr int kLast = sizeof...(Index);
  return {address(tensor, offset_of(tensor, index...)), tensor.dtype, tensor.strides[kLast - 1],
          tensor.strides[kLast]};
}

void set_anchors(KvPages& pages, const Tensor& k, const KvCacheKernels& kernels) {
  for (int64_t head = 0; head < k.shape[0]; ++head) {
    const std::span<float> anchor(pages.anchor(head), k.shape[2]);
    const RowView to{reinterpret_cast<std::byte*>(anchor.data()), SOFTLANE_F32, 0, 1};
    kernels.rotate({rows_at(k, head, 0), to, 1, k.shape[2]}, nullptr);
    if (!std::ranges::all_of(anchor, [](float x) { return std::isfinite(x); })) {
      std::ranges::fill(anchor, 0);
    }
  }
}

bool is_rotated(const AttentionProblem& problem) {
  return problem.k.dtype == SOFTLANE_I8 && element_count(problem.q) > 0;
}

// The same attention with q, the shifts and the output in the arena, as an int8 cache needs them.
AttentionProblem rotated_problem(AttentionProblem problem, const Execution& execution,
                                 Arena& arena) {
  const DType dtype = execution.isa == SOFTLANE_ISA_REFERENCE ? SOFTLANE_F64 : SOFTLANE_F32;
  const auto take = [&](const Tensor& like, int rank) {
    Tensor dense = softlane_dense(nullptr, dtype, rank, like.shape);
    dense.data = arena.take<std::byte>(row_bytes(dtype, element_count(dense)));
    return broadcast_to("q", dense, shape_of(dense));  // packed sequences share a batch axis of 1
  };
  problem.score_shift = take(problem.q, 3);
  problem.q = take(problem.q, 4);
  problem.out = take(problem.out, 4);
  return problem;
}

// Calls visit(sequence, head, first, rows) for runs of queries that cover `tensor`.
template <class Visit>
void for_each_run(const Tensor& tensor, const Execution& execution, const Visit& visit) {
  constexpr int64_t kRows = 64;
  const int64_t runs = ceil_div(tensor.shape[2], kRows);
  const int64_t tasks = tensor.shape[0] * tensor.shape[1] * runs;
  const int workers = workers_for(execution, static_cast<double>(element_count(tensor)), tasks);
  run_tasks(execution, workers, tasks, [&](int64_t task, int) {
    const int64_t first = task % runs * kRows;
    visit(task / runs / tensor.shape[1], task / runs % tensor.shape[1], first,
          std::min(kRows, tensor.shape[2] - first));
  });
}

}  // namespace

void store_tokens(KvPages& pages, const Tensor& k, const Tensor& v, const Execution& execution) {
  const KvCacheKernels& kernels = int8_kernels(execution);
  const auto convert = quantize_kernels(execution).convert;
  const bool int8 = pages.dtype() == SOFTLANE_I8;
  const int64_t heads = k.shape[0];
  const int64_t start = pages.length();
  const int64_t end = start + k.shape[1];
  const int64_t first_page = start / KvPages::kTokens;
  const int64_t tasks = (ceil_div(end, KvPages::kTokens) - first_page) * heads;
  const double cycles = static_cast<double>(element_count(k) + element_count(v)) / 2;
  if (int8 && start == 0) set_anchors(pages, k, kernels);

  // One task for each page and head.
  run_tasks(execution, workers_for(execution, cycles, tasks), tasks, [&](int64_t task, int) {
    const int64_t index = first_page + task / heads;
    const int64_t head = task % heads;
    const int64_t first = std::max(start, index * KvPages::kTokens);
    const int64_t tokens = std::min(end, (index + 1) * KvPages::kTokens) - first;
    const int64_t slot = first % KvPages::kTokens;
    const auto store = [&](const Tensor& from, const StoredRows& to, const float* anchor) {
      const RowView source = rows_at(from, head, first - start);
      const RowView slots = rows_at(to.rows, head, slot);
      if (!int8) return convert(source, slots, tokens, from.shape[2]);
      kernels.store_rows({source, tokens, from.shape[2], anchor,
                          reinterpret_cast<int8_t*>(slots.data),
                          static_cast<BF16*>(to.scales.data) + offset_of(to.scales, head, slot)});
    };
    const KvPages::Page page = pages.page(index);
    store(k, page.k, int8 ? pages.anchor(head) : nullptr);
    store(v, page.v, nullptr);
  });
}

int64_t cached_attend_arena_bytes(const AttentionProblem& problem, const Execution& execution) {
  if (!is_rotated(problem)) return attend_arena_bytes(problem, execution);
  Arena arena;
  const int64_t inner = attend_arena_bytes(rotated_problem(problem, execution, arena), execution);
  return arena.used() + static_cast<int64_t>(workspace_size_for(inner));
}

void attend_cached(const KvPages& pages, const AttentionProblem& problem,
                   const Execution& execution) {
  if (!is_rotated(problem)) return attend(problem, execution);
  check_fits("q", problem.q, SOFTLANE_I8, execution);
  const KvCacheKernels& kernels = int8_kernels(execution);
  Execution inner = execution;
  if (execution.isa == SOFTLANE_ISA_REFERENCE) inner.workspace = nullptr;  // it asks for none
  const int64_t bytes = cached_attend_arena_bytes(problem, execution);
  const Workspace workspace(inner, bytes);
  Arena arena = workspace.arena();
  const AttentionProblem rotated = rotated_problem(problem, execution, arena);
  inner.workspace_size = bytes - arena.used();
  inner.workspace = arena.take<std::byte>(bytes - arena.used());

  for_each_run(problem.q, execution, [&](int64_t b, int64_t head, int64_t first, int64_t rows) {
    const Tensor& shifts = rotated.score_shift;
    const AnchorScores scores{pages.anchor(head / problem.group()), problem.scale,
                              address(shifts, offset_of(shifts, b, head, first))};
    kernels.rotate(
        {rows_at(problem.q, b, head, first), rows_at(rotated.q, b, head, first), rows, problem.dim},
        &scores);
  });
  attend(rotated, inner);
  for_each_run(problem.out, execution, [&](int64_t b, int64_t head, int64_t first, int64_t rows) {
    kernels.rotate_back({rows_at(rotated.out, b, head, first), rows_at(problem.out, b, head, first),
                         rows, problem.value_dim});
  });
}

}  // namespace softlane::detail
