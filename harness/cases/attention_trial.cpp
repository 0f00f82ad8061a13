#include "harness/cases/attention_trial.h"

#include <algorithm>
#include <cmath>

namespace softlane::harness {
namespace {

// Element `index` of a tensor that repeats along leading axes only; 0 if it is absent.
class Repeated {
 public:
  explicit Repeated(const Tensor& tensor) {
    if (tensor.dtype != SOFTLANE_NONE && tensor.dtype != SOFTLANE_BOOL) {
      array_ = Array::copy_of(tensor);
    }
  }
  explicit operator bool() const { return array_.present(); }
  double operator[](int64_t index) const { return *this ? array_[index % array_.size()] : 0; }

 private:
  Array array_;
};

// With NaN as 0, since a row that meets one has no bound.
std::vector<double> sizes_of(const Tensor& tokens, const Tensor& token_scales) {
  const Array array = Array::copy_of(tokens);
  const Repeated scales(token_scales);
  const int64_t dim = from_end(tokens, 0);
  std::vector<double> sizes(array.size());
  for (int64_t i = 0; i < array.size(); ++i) {
    if (std::isfinite(array[i])) sizes[i] = std::abs(array[i] * (scales ? scales[i / dim] : 1));
  }
  return sizes;
}

double first_position(const AttentionArgs& args, int64_t sequence) {
  if (const Repeated offsets(args.query_offsets); offsets) return offsets[sequence];
  if (args.causal == SOFTLANE_CAUSAL_TOP_LEFT) return 0;
  const Repeated lengths(args.key_lengths);
  const double keys = lengths ? lengths[sequence] : static_cast<double>(from_end(args.k, 1));
  return keys - static_cast<double>(from_end(args.q, 1));
}

// An array of the weights' shape that is 0 just where a key is hidden. A weight of 0 does not tell,
// as it may be a small one, rounded. With all scores equal, it does.
Array visible_keys(AttentionArgs args) {
  const auto zero = [](int64_t) { return 0.0; };
  const Array q = Array::generate(with_last(shape_of(args.q), 1), zero);
  const Array k = Array::generate(with_last(shape_of(args.k), 1), zero);
  const Array out(q.shape());
  Array weights(with_last(q.shape(), from_end(k, 1)));
  Array mask;
  if (const Repeated bias(args.mask); bias) {
    const auto seen = [&](int64_t i) { return bias[i] == -HUGE_VAL ? 0.0 : 1.0; };
    args.mask = mask = Array::generate(shape_of(args.mask), seen, SOFTLANE_BOOL);
  }
  args.q = q;
  args.k = args.v = k;
  args.out = out;
  args.weights = weights;
  args.lse = args.alibi = args.sinks = args.k_scale = args.v_scale = {};
  attention(args, kReference);
  return weights;
}

}  // namespace

AttentionArgs with_operands(Trial& trial, const AttentionShape& shape, AttentionArgs options) {
  const auto draw = [&](Tensor& tokens, Tensor& scales, int64_t dim, double deviation) {
    const Shape sizes{shape.batch, shape.kv_heads, shape.m, dim};
    if (shape.kv_type != SOFTLANE_I8) {
      tokens = trial.normal(sizes, deviation, shape.kv_type);
      return;
    }
    tokens = trial.uniform(sizes, -128, 127, SOFTLANE_I8);
    scales = trial.uniform({sizes.begin(), sizes.end() - 1}, 100, 999, SOFTLANE_F32, 0x1p-15);
  };
  options.q =
      trial.normal({shape.batch, shape.heads, shape.n, shape.dim}, shape.deviation, shape.q_type);
  draw(options.k, options.k_scale, shape.dim, shape.deviation);
  draw(options.v, options.v_scale, shape.value_dim, 1);
  return options;
}

double scale_of(const AttentionArgs& args) {
  if (args.has_scale != 0 || args.scale != 0) return args.scale;
  return 1 / std::sqrt(static_cast<double>(from_end(args.q, 0)));
}

std::vector<RowSize> row_sizes(const Trial& trial, const AttentionArgs& args) {
  if (!trial.is_reference()) return {};
  const Array visible = visible_keys(args);
  const std::vector<double> q = sizes_of(args.q, {});
  const std::vector<double> k = sizes_of(args.k, args.k_scale);
  const std::vector<double> v = sizes_of(args.v, args.v_scale);
  const Repeated mask(args.mask);
  const Repeated slopes(args.alibi);
  const int64_t heads = from_end(args.q, 2);
  const int64_t group = heads / from_end(args.k, 2);
  const int64_t n = from_end(args.q, 1);
  const int64_t m = from_end(args.k, 1);
  const int64_t dim = from_end(args.q, 0);
  const int64_t value_dim = from_end(args.v, 0);
  const double scale = std::abs(scale_of(args));

  std::vector<RowSize> rows(visible.size() / m);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    const int64_t head = row / n;
    const double position = first_position(args, head / heads) + static_cast<double>(row % n);
    for (int64_t j = 0; j < m; ++j) {
      if (visible[row * m + j] == 0) continue;
      const int64_t key = head / group * m + j;
      double dot = 0;
      for (int64_t x = 0; x < dim; ++x) dot += q[row * dim + x] * k[key * dim + x];
      const double bias =
          mask[row * m + j] - slopes[head] * std::abs(position - static_cast<double>(j));
      rows[row].score = std::max(rows[row].score, scale * dot + std::abs(bias));
      const auto value = v.begin() + key * value_dim;
      rows[row].value = std::max(rows[row].value, *std::max_element(value, value + value_dim));
    }
  }
  return rows;
}

void attend(Trial& trial, AttentionArgs args, const AttentionOutputs& outputs,
            const std::function<void(AttentionArgs)>& call) {
  const std::vector<RowSize> rows = row_sizes(trial, args);
  const Shape shape = shape_of(args.q);
  const int64_t m = from_end(args.k, 1);
  const int64_t value_dim = from_end(args.v, 0);
  const Array& out = trial.output(with_last(shape, value_dim), outputs.type);
  const Array& lse = trial.output({shape.begin(), shape.end() - 1});
  const Array& weights =
      outputs.weights ? trial.output(with_last(shape, m), outputs.type) : trial.keep({});
  args.out = out;
  args.lse = lse;
  args.weights = weights;
  trial.call([&] { call ? call(args) : attention(args, trial.context()); });

  const auto lse_error = [&](int64_t row) {
    return rows[row].relative_error() + kEpsilon * largest(lse, row, 1);
  };
  trial.allow(lse, lse_error);
  trial.allow(out, [&](int64_t i) {
    return rows[i / value_dim].relative_error() * rows[i / value_dim].value;
  });
  trial.allow(weights, [&](int64_t i) {
    return weights[i] * (rows[i / m].relative_error() + lse_error(i / m)) + 0x1p-125;
  });
}

}  // namespace softlane::harness
