// What the schedule asks of the attention kernels.
#pragma once

#include "common/arena.h"
#include "common/attention_problem.h"

namespace softlane::detail {

// Keys are summed in blocks, blocks in segments, and segments in f64. Both sizes count from a
// sequence's first key and are part of every result's bits.
inline constexpr int kBlockKeys = 64;
inline constexpr int kSegmentKeys = 2048;

// A panel is the rows that go through a block together. A task's panels share the block in cache.
inline constexpr int kPanelVectors = 3;
inline constexpr int kMaxPanels = 12;

// Lengths are padded to this many elements, the widest vector.
inline constexpr int kWidestLanes = 16;
inline constexpr int kMaxPanelRows = kPanelVectors * kWidestLanes;

// Rows of one sequence that use one KV head. Row r is query r / heads of head
// first_head + r % heads, so that a group's heads lie side by side and read K and V once.
// Where can_join_kv_heads, `heads` may be several whole groups, up to kMaxPanelRows.
struct AttentionTask {
  Sequence sequence;
  int64_t kv_head;
  int64_t first_head;
  int64_t heads;
  int64_t first_row;
  int rows;
};

// A token-major cache is only read fast in address order, which takes several KV heads at once.
// That works for one query whose keys are all read in place, with none hidden between the first and
// last.
inline bool can_join_kv_heads(const AttentionProblem& problem) {
  const auto suits = [](const Tensor& store) {
    return store.dtype != SOFTLANE_I8 && store.strides[3] == 1 &&
           store.strides[1] == store.shape[3];
  };
  return problem.queries == 1 && suits(problem.k) && suits(problem.v) &&
         problem.value_dim % kWidestLanes == 0 && !present(problem.mask) &&
         !present(problem.block_mask) && problem.global_tokens == 0;
}

// Softmax attention over some of the keys, not yet divided: per row, the largest score, the sum of
// exp(score - max), and the sum of the values weighted so.
template <class T>
struct Partial {
  float* max;
  T* sum;
  T* values;
  int64_t stride;

  static Partial take(Arena& arena, int64_t rows, int64_t value_dim) {
    const int64_t stride = round_up(value_dim, kWidestLanes);
    return {arena.take<float>(rows), arena.take<T>(rows), arena.take<T>(rows * stride), stride};
  }
};

struct AttentionKernels {
  int lanes;
  // For tasks of up to `rows` rows, at most kMaxPanels * kPanelVectors * lanes.
  int64_t (*scratch_bytes)(const AttentionProblem& problem, int rows);

  // Computes and writes the task's rows. `next`, if known, is prefetched meanwhile.
  void (*attend)(const AttentionProblem& problem, const AttentionTask& task,
                 const AttentionTask* next, std::byte* scratch);

  // The same in steps, with the same bits, so that threads can share a task's keys: each segment
  // on its own, all folded in order, then the rows written. Weights are not written this way.
  void (*attend_segment)(const AttentionProblem& problem, const AttentionTask& task,
                         int64_t segment, std::byte* scratch, const Partial<float>& result);
  void (*fold)(const Partial<float>& segment, const Partial<double>& total, int rows, bool first);
  void (*finish)(const AttentionProblem& problem, const AttentionTask& task,
                 const Partial<double>& total, std::byte* scratch);
};

}  // namespace softlane::detail
