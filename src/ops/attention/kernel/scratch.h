// One worker's memory. Its size depends on the rows of a task and the head sizes, never on the
// keys.
#pragma once

#include "ops/attention/kernel/stored_block.h"

SOFTLANE_BEGIN_ISA

// A score is summed in parts of this many elements, each one chain of multiply-adds. A single chain
// through a large head would lose many times what the tolerance allows.
inline constexpr int kDepthStep = kBlockKeys;

struct Scratch {
  int64_t query_width;  // floats for each row of `queries`
  int64_t value_width;  // and of `outputs`
  float* queries;
  float* outputs;
  float* block_outputs;  // of the current block's strips so far
  float* scores;
  float* bias;
  float* key_copy;
  float* value_copy;
  std::byte* key_columns;
  float* row;
  Partial<float> segment;
  Partial<double> total;

  Scratch(const AttentionProblem& problem, int rows, Arena& arena)
      : query_width(round_up(std::max<int64_t>(problem.dim, 1), kDepthStep)),
        value_width(round_up(problem.value_dim, kWidestLanes)),
        queries(arena.take<float>(round_up(rows, kPanelRows) * query_width)),
        outputs(arena.take<float>(round_up(rows, kPanelRows) * value_width)),
        block_outputs(arena.take<float>(std::min(rows, kMaxPanelRows) * value_width)),
        scores(arena.take<float>(int64_t{kMaxPanelRows} * kBlockKeys)),
        bias(arena.take<float>(present(problem.mask) ? kMaxPanelRows * kBlockKeys : 0)),
        key_copy(arena.take<float>(kBlockKeys * StoredBlock::copy_stride(problem.dim))),
        value_copy(arena.take<float>(kBlockKeys * StoredBlock::copy_stride(problem.value_dim))),
        key_columns(arena.take<std::byte>(sizeof(float) * kDepthStep * kBlockKeys)),
        row(arena.take<float>(value_width)),
        segment(Partial<float>::take(arena, rows, problem.value_dim)),
        total(Partial<double>::take(arena, problem.keys > kSegmentKeys ? rows : 0,
                                    problem.value_dim)) {}
};

// What a panel of either layout keeps from block to block: the online softmax.
struct PanelState {
  Rows rows;
  float* queries;  // times the scale
  float* outputs;  // the sum of exp(score - max) * value
  float* scores;   // of the current block; shared by all panels
  alignas(kCacheLine) float max[kMaxPanelRows];
  alignas(kCacheLine) float sum[kMaxPanelRows];
  alignas(kCacheLine) float rescale[kMaxPanelRows];  // what this block's max does to earlier sums
  alignas(kCacheLine) float slopes[kMaxPanelRows];

  // The lowest float, unlike -inf, gives exp(score - max) = 0 while a row has seen no key.
  void reset_softmax() {
    for (int row = 0; row < rows.count(); row += kLanes) {
      store(splat(kLowest), max + row);
      store(zero(), sum + row);
    }
  }

  // Takes in a block's largest scores for the vector of rows at `row`.
  HWY_INLINE void raise_max(int row, Vec block_max) {
    const Vec old_max = load(max + row);
    const Vec new_max = hn::Max(old_max, block_max);
    store(new_max, max + row);
    store(exp(hn::Sub(old_max, new_max)), rescale + row);
  }

  HWY_INLINE void add_to_sum(int row, Vec block_sum) {
    store(hn::MulAdd(load(sum + row), load(rescale + row), block_sum), sum + row);
  }
};

// Adding 0 turns -0 into +0. A hidden key's zero weight does the same, but only if it is not
// skipped.
HWY_INLINE Vec scale_output(Vec output, Vec factor) { return hn::MulAdd(output, factor, zero()); }

SOFTLANE_END_ISA
