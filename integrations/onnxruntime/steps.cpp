#include "steps.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace softlane::ort {
namespace {

constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr int64_t kRowsAtOnce = 64;

// `count` rows from `first` on, of one head.
Tensor matrix(const Tensor& tensor, int64_t batch, int64_t head, int64_t first, int64_t count) {
  if (!present(tensor)) return tensor;
  Tensor rows = at_first_axis(at_first_axis(tensor, batch), head);
  rows.data = element(rows, first * rows.strides[0]);
  rows.shape[0] = count;
  return rows;
}

// An element of a mask, as what it adds to a score.
float addend(const Tensor& mask, int64_t row, int64_t key, float if_absent) {
  if (!present(mask)) return if_absent;
  const void* place = element(mask, row * mask.strides[0] + key * mask.strides[1]);
  switch (mask.dtype) {
    case SOFTLANE_BOOL:
      return *static_cast<const bool*>(place) ? 0 : kHidden;
    case SOFTLANE_F16:
      return static_cast<const Ort::Float16_t*>(place)->ToFloat();
    case SOFTLANE_BF16:
      return static_cast<const Ort::BFloat16_t*>(place)->ToFloat();
    default:
      return *static_cast<const float*>(place);
  }
}

int64_t entry(const Tensor& list, int64_t batch, int64_t if_absent) {
  return present(list) ? static_cast<const int64_t*>(list.data)[batch] : if_absent;
}

// `ahead` is the key's position less the query's.
bool is_in_reach(const softlane_attention_args& args, int64_t ahead) {
  return (args.causal == SOFTLANE_NOT_CAUSAL || ahead <= 0) &&
         (args.has_window_left == 0 || -ahead <= args.window_left) &&
         (args.has_window_right == 0 || ahead <= args.window_right);
}

// Turns the products of queries and keys into Softmax's input.
void edit_scores(const softlane_attention_args& args, const ScoreEdits& edits, const Rows& rows,
                 int64_t keys, float* scores) {
  const int64_t count = rows.end - rows.first;
  const Tensor mask = matrix(args.mask, rows.batch, rows.head, rows.first, count);
  const Tensor fills = matrix(edits.fill, rows.batch, rows.head, rows.first, count);
  const int64_t first_position = entry(args.query_offsets, rows.batch, 0) + rows.first;
  const float scale =
      args.has_scale != 0 ? args.scale : 1 / std::sqrt(static_cast<float>(args.q.shape[3]));
  for (int64_t row = 0; row < count; ++row, scores += keys) {
    for (int64_t key = 0; key < keys; ++key) {
      const float bias = addend(mask, row, key, 0);
      if (bias == kHidden || !is_in_reach(args, key - first_position - row)) {
        scores[key] = addend(fills, row, key, kHidden);
        continue;
      }
      const float score = scale * scores[key];
      scores[key] =
          bias + (args.softcap > 0 ? args.softcap * std::tanh(score / args.softcap) : score);
    }
  }
}

}  // namespace

bool fits_fused_kernel(const softlane_attention_args& args) {
  return std::max(args.q.shape[3], args.v.shape[3]) <= SOFTLANE_MAX_HEAD_DIM &&
         args.k.shape[2] <= SOFTLANE_MAX_KEYS && std::isfinite(args.scale);
}

void attend_in_steps(const softlane_attention_args& args, const ScoreEdits& edits, const Rows& rows,
                     const Context& context) {
  const int64_t keys = entry(args.key_lengths, rows.batch, args.k.shape[2]);
  const int64_t kv_head = rows.head / (args.q.shape[1] / args.k.shape[1]);
  const Tensor k = matrix(args.k, rows.batch, kv_head, 0, keys);
  const Tensor v = matrix(args.v, rows.batch, kv_head, 0, keys);
  std::vector<float> held(std::min(kRowsAtOnce, rows.end - rows.first) * keys);
  for (int64_t first = rows.first; first < rows.end; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows.end - first);
    const auto part = [&](const Tensor& tensor) {
      return matrix(tensor, rows.batch, rows.head, first, count);
    };
    const Tensor scores = view(held.data(), {count, keys});
    matmul({.a = part(args.q), .b = transposed(k, 0, 1), .out = scores}, context);
    edit_scores(args, edits, {rows.batch, rows.head, first, first + count}, keys, held.data());
    if (present(args.weights)) {
      Tensor weights = part(args.weights);
      weights.shape[1] = keys;
      softmax({.x = scores, .out = weights}, context);
    }
    softmax({.x = scores, .out = scores}, context);
    if (edits.zeroes_nan)
      std::ranges::replace_if(
          held, [](float w) { return std::isnan(w); }, 0.0F);
    matmul({.a = scores, .b = v, .out = part(args.out)}, context);
  }
}

void attend_in_steps(const softlane_attention_args& args, const ScoreEdits& edits,
                     const Context& context) {
  for (int64_t batch = 0; batch < args.q.shape[0]; ++batch) {
    for (int64_t head = 0; head < args.q.shape[1]; ++head) {
      attend_in_steps(args, edits, {batch, head, 0, args.q.shape[2]}, context);
    }
  }
}

}  // namespace softlane::ort
