// The key source seam: where a block of keys and values lies. It knows addresses and no arithmetic.
//
// Every layout is a series of runs of evenly spaced keys, which AttentionProblem::run_at gives:
//
//   strided   |----------------- one run -----------------|
//   paged     |-- page 7 --|-- page 2 --|-- page 9 --|- 4 -|
//   listed    |- rows 40 to 70 -|3|x|x|--- rows 8 to 36 ---|        x: not stored, and hidden
//
// open() turns a block's runs into one address for each key. lookahead.h queues the next block's.
#pragma once

#include "ops/attention/kernel/key_block.h"

SOFTLANE_BEGIN_ISA

// Calls visit(run, first) for each run of `range`, with `first` counted from the block's start.
template <class Visit>
HWY_INLINE void for_each_run(const AttentionProblem& problem, const Sequence& sequence,
                             int64_t block, KeyRange range, const Visit& visit) {
  for (int key = range.begin; key < range.end;) {
    const KeyRun run = problem.run_at(sequence, block + key, block + range.end);
    visit(run, key);
    key += static_cast<int>(run.keys);
  }
}

class KeySource {
 public:
  // `scales` has room for 2 * task.kv_heads * kBlockKeys floats, if k or v has any.
  KeySource(const AttentionProblem& problem, const AttentionTask& task, float* scales)
      : keys(problem.k, task.kv_heads, present(problem.k_scale) ? scales : nullptr),
        values(problem.v, task.kv_heads,
               present(problem.v_scale) ? scales + task.kv_heads * kBlockKeys : nullptr),
        problem_(problem),
        task_(task) {}

  [[nodiscard]] bool is_open(int64_t block) const { return keys.start == block; }
  void close() { keys.start = values.start = -1; }

  // The first key of `range` is stored. A block always opens with the same range.
  HWY_NOINLINE void open(int64_t block, KeyRange range) {
    assert(range.count() > 0 && block + range.end <= task_.sequence.keys);
    for (KeyBlock* stored : {&keys, &values}) {
      stored->start = block;
      stored->range = range;
      if (stored->scales != nullptr) std::fill_n(stored->scales, stored->heads * kBlockKeys, 0.0F);
    }
    for_each_run(problem_, task_.sequence, block, range,
                 [&](const KeyRun& run, int first) SOFTLANE_LAMBDA {
                   assert(run.is_stored() || first > range.begin);
                   place(keys, problem_.k_scale, run, first);
                   place(values, problem_.v_scale, run, first);
                 });
    for (KeyBlock* stored : {&keys, &values}) {
      std::fill(stored->rows, stored->rows + range.begin, stored->rows[range.begin]);
      std::fill(stored->rows + range.end, stored->rows + kReadableKeys, stored->rows[range.begin]);
    }
  }

  KeyBlock keys;
  KeyBlock values;

 private:
  void place(KeyBlock& block, const Tensor& scales, const KeyRun run, int first) const {
    block.evenly_spaced = first == block.range.begin;
    block.in_fours = (block.evenly_spaced || block.in_fours) && (first | run.keys) % 4 == 0;
    const std::byte** rows = block.rows + first;
    if (!run.is_stored()) {
      std::fill_n(rows, run.keys, block.rows[block.range.begin]);
      return;
    }
    const int64_t step = block.store.strides[2] * element_size(block.store.dtype);
    const std::byte* row = problem_.locate(block.store, run, task_.kv_head);
    for (int64_t key = 0, bytes = 0; key < run.keys; ++key, bytes += step) rows[key] = row + bytes;
    for (int head = 0; block.scales != nullptr && head < block.heads; ++head) {
      read_floats(problem_.locate(scales, run, task_.kv_head + head), scales.dtype,
                  scales.strides[2], block.scales + head * kBlockKeys + first, run.keys);
    }
  }

  const AttentionProblem& problem_;
  const AttentionTask& task_;
};

SOFTLANE_END_ISA
