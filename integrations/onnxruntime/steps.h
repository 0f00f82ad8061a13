// Attention in ONNX's own steps, a few rows at a time: MatMul, masks, Softmax and MatMul. A model's
// sizes and values are known only when it runs, so this computes whatever the fused kernel cannot.
#pragma once

#include "node.h"

namespace softlane::ort {

// What exported graphs do beside adding a bias.
struct ScoreEdits {
  Tensor fill{};  // optional, with the mask's shape: the score of a key that the mask hides
  bool zeroes_nan = false;  // a weight that is NaN becomes 0
};

// Some queries of one head.
struct Rows {
  int64_t batch;
  int64_t head;
  int64_t first;
  int64_t end;
};

bool fits_fused_kernel(const softlane_attention_args& args);

// These leave the weights past `key_lengths` as they were.
// The operands and the mask have four axes, and agree in batch and heads. `key_lengths` and
// `query_offsets` are dense int64, and the latter is there if an option needs positions.
void attend_in_steps(const softlane_attention_args& args, const ScoreEdits& edits, const Rows& rows,
                     const Context& context);
void attend_in_steps(const softlane_attention_args& args, const ScoreEdits& edits,
                     const Context& context);

}  // namespace softlane::ort
