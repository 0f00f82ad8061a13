// What the schedule asks of the attention kernels.
#pragma once

#include "core/arena.h"
#include "ops/attention/problem.h"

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

inline constexpr int kStripKeys = kWidestLanes;  // see AttentionTask::in_strips

// Whether one KV head's rows are few enough to put keys across the lanes instead of rows.
// Transposing K costs about as much as a few more rows would, and so does a lone vector of rows.
constexpr bool are_few_rows(int64_t rows, int lanes) {
  const int64_t as_lanes = round_up(rows, lanes) + (rows <= lanes ? lanes / 4 : 0);
  return rows <= kMaxPanelRows && (rows < lanes || rows + rows / 8 + 2 < as_lanes);
}

// Rows of one sequence that use one KV head. Row r is query r / heads of head
// first_head + r % heads, so that a group's heads lie side by side and read K and V once.
//
// Few rows of several KV heads can be joined into one task, one KV head's after the other's. It
// then has all of the sequence's queries, at most kMaxPanelRows rows, no scales, and the same keys
// hidden from every head.
struct AttentionTask {
  Sequence sequence;
  int64_t kv_head;
  int64_t first_head;
  int64_t heads;  // of each KV head
  int64_t first_row;
  int rows;
  int kv_heads = 1;
  // For joined heads whose block is too large for the cache: all of them take kStripKeys keys
  // before any takes the next. Rows must be read in place, and V's in whole vectors.
  bool in_strips = false;
};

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
