#include "support/attention_case.h"

#include <cstring>
#include <sstream>

#include "core/tensor.h"

namespace softlane::test {
namespace {

Array slice_if_present(const Array& array, int axis, int64_t begin, int64_t end) {
  return array.present() ? array.slice(axis, begin, end) : array;
}

Shape without_last(Shape shape) {
  shape.pop_back();
  return shape;
}

int64_t block_size(int32_t option) { return option != 0 ? option : 64; }

}  // namespace

AttentionCase AttentionCase::normal(AttentionSizes sizes, uint64_t seed, softlane_dtype kv_type) {
  const int64_t value_dim = sizes.value_dim != 0 ? sizes.value_dim : sizes.dim;
  const double deviation = kv_type == SOFTLANE_I8 ? 48 : 1;
  const Shape tokens{sizes.batch, sizes.kv_heads, sizes.m};
  Random random(seed);
  AttentionCase c;
  c.q = Array::normal({sizes.batch, sizes.heads, sizes.n, sizes.dim}, random.bits());
  c.k =
      Array::normal({tokens[0], tokens[1], sizes.m, sizes.dim}, random.bits(), kv_type, deviation);
  c.v =
      Array::normal({tokens[0], tokens[1], sizes.m, value_dim}, random.bits(), kv_type, deviation);
  if (kv_type == SOFTLANE_I8) {
    const auto scale = [&](int64_t) { return static_cast<double>(random.between(50, 300)) / 9000; };
    c.k_scale = Array::generate(tokens, scale);
    c.v_scale = Array::generate(tokens, scale);
  }
  return c;
}

AttentionResult AttentionCase::blank_result() const {
  const Shape rows = without_last(q.shape());
  const auto rows_of = [&](int64_t width) {
    Shape shape = rows;
    shape.push_back(width);
    return Array(shape, out_type);
  };
  const int64_t keys =
      without_last(k.shape()).back() * (page_table.present() ? page_table.size(1) : 1);
  return {rows_of(v.shape().back()),
          with_lse ? Array(rows, out_type == SOFTLANE_F64 ? SOFTLANE_F64 : SOFTLANE_F32) : Array(),
          with_weights ? rows_of(keys) : Array()};
}

softlane_attention_args AttentionCase::args(const AttentionResult& result) const {
  softlane_attention_args all = sized(options);
  all.q = q;
  all.k = k;
  all.v = v;
  all.out = result.out;
  all.lse = result.lse;
  all.weights = result.weights;
  all.mask = mask;
  all.key_lengths = key_lengths;
  all.query_offsets = query_offsets;
  all.block_mask = block_mask;
  all.alibi = alibi;
  all.sinks = sinks;
  all.k_scale = k_scale;
  all.v_scale = v_scale;
  all.page_table = page_table;
  all.query_starts = query_starts;
  all.key_starts = key_starts;
  return all;
}

AttentionSizes AttentionCase::sizes() const {
  return {q.size(0), q.size(1), k.size(1), q.size(2), k.size(2), q.size(3), v.size(3)};
}

Shape AttentionCase::score_shape() const { return {q.size(0), q.size(1), q.size(2), k.size(2)}; }

Shape AttentionCase::block_shape() const {
  return {q.size(0), q.size(1), detail::ceil_div(q.size(2), block_size(options.block_queries)),
          detail::ceil_div(k.size(2), block_size(options.block_keys))};
}

int64_t AttentionCase::key_length(int64_t sequence) const {
  if (!key_lengths.present()) return k.size(2);
  return static_cast<int64_t>(key_lengths.broadcast({q.size(0)}).at({sequence}));
}

int64_t AttentionCase::first_position(int64_t sequence) const {
  if (query_offsets.present()) {
    return static_cast<int64_t>(query_offsets.broadcast({q.size(0)}).at({sequence}));
  }
  if (key_lengths.present() && q.size(2) == k.size(2)) return 0;  // a right-padded batch
  return options.causal == SOFTLANE_CAUSAL_TOP_LEFT ? 0 : key_length(sequence) - q.size(2);
}

AttentionCase AttentionCase::sequence(int64_t index) const {
  const int64_t batch = q.size(0);
  const auto own = [&](const Array& array, Shape shape) {
    shape[0] = batch;
    return slice_if_present(array.broadcast(shape), 0, index, index + 1);
  };
  AttentionCase c = *this;
  c.q = own(q, q.shape());
  c.k = own(k, k.shape());
  c.v = own(v, v.shape());
  c.k_scale = own(k_scale, without_last(k.shape()));
  c.v_scale = own(v_scale, without_last(v.shape()));
  c.mask = own(mask, score_shape());
  c.block_mask = own(block_mask, block_shape());
  c.alibi = own(alibi, {batch, q.size(1)});
  c.sinks = own(sinks, {batch, q.size(1)});
  c.query_offsets = own(query_offsets, {batch});
  c.key_lengths = {};
  return c.first_keys(key_length(index));
}

AttentionCase AttentionCase::queries(int64_t begin, int64_t end) const {
  AttentionCase c = *this;
  c.q = q.slice(2, begin, end);
  c.mask = slice_if_present(mask.broadcast(score_shape()), 2, begin, end);
  c.block_mask = slice_if_present(block_mask.broadcast(block_shape()), 2, begin, end);
  if (options.causal != SOFTLANE_NOT_CAUSAL) c.options.causal = SOFTLANE_CAUSAL;
  if (options.causal != SOFTLANE_NOT_CAUSAL || options.has_window_left != 0 ||
      options.has_window_right != 0 || alibi.present()) {
    c.query_offsets = Array::generate(
        {q.size(0)}, [&](int64_t b) { return static_cast<double>(first_position(b) + begin); },
        SOFTLANE_I64);
  }
  return c;
}

AttentionCase AttentionCase::first_keys(int64_t count) const {
  AttentionCase c = *this;
  c.k = k.slice(2, 0, count);
  c.v = v.slice(2, 0, count);
  c.k_scale = slice_if_present(k_scale.broadcast(without_last(k.shape())), 2, 0, count);
  c.v_scale = slice_if_present(v_scale.broadcast(without_last(v.shape())), 2, 0, count);
  c.mask = slice_if_present(mask.broadcast(score_shape()), 3, 0, count);
  c.block_mask = slice_if_present(block_mask.broadcast(block_shape()), 3, 0, c.block_shape()[3]);
  return c;
}

std::string describe(const AttentionCase& c) {
  std::ostringstream text;
  const auto tensor = [&](const char* name, const Array& array) {
    if (!array.present()) return;
    text << name << '=' << softlane_dtype_name(array.dtype())
         << testing::PrintToString(array.shape()) << ' ';
  };
  tensor("q", c.q);
  tensor("k", c.k);
  tensor("v", c.v);
  tensor("mask", c.mask);
  tensor("key_lengths", c.key_lengths);
  tensor("query_offsets", c.query_offsets);
  tensor("block_mask", c.block_mask);
  tensor("alibi", c.alibi);
  tensor("sinks", c.sinks);
  const softlane_attention_args& o = c.options;
  text << "out=" << softlane_dtype_name(c.out_type) << " causal=" << o.causal;
  if (o.has_scale != 0) text << " scale=" << o.scale;
  if (o.has_window_left != 0) text << " window_left=" << o.window_left;
  if (o.has_window_right != 0) text << " window_right=" << o.window_right;
  if (o.global_tokens != 0) text << " global_tokens=" << o.global_tokens;
  if (c.block_mask.present()) text << " blocks=" << o.block_queries << 'x' << o.block_keys;
  if (o.softcap != 0) text << " softcap=" << o.softcap;
  return text.str();
}

TightContext::TightContext(Context base, size_t bytes, int garbage)
    : memory({static_cast<int64_t>(bytes)}, SOFTLANE_I8), context(base) {
  context.workspace = Tensor(memory).data;
  context.workspace_size = bytes;
  std::memset(context.workspace, garbage, bytes);
}

void attend_into(const AttentionResult& result, const AttentionCase& c, Context context) {
  const softlane_attention_args args = c.args(result);
  attention(args, TightContext(context, attention_workspace_size(args, context)).context);
}

AttentionResult attend(const AttentionCase& c, Context context) {
  AttentionResult result = c.blank_result();
  attend_into(result, c, context);
  return result;
}

testing::AssertionResult same_bits(const AttentionResult& actual, const AttentionResult& expected) {
  if (auto same = same_bits(actual.out, expected.out); !same) return same << " in out";
  if (actual.lse.present() && expected.lse.present()) {
    if (auto same = same_bits(actual.lse, expected.lse); !same) return same << " in lse";
  }
  if (actual.weights.present() && expected.weights.present()) {
    // Padding adds columns.
    const int last = static_cast<int>(actual.weights.shape().size()) - 1;
    const int64_t keys = std::min(actual.weights.size(last), expected.weights.size(last));
    auto same =
        same_bits(actual.weights.slice(last, 0, keys), expected.weights.slice(last, 0, keys));
    if (!same) return same << " in weights";
    for (const Array& weights : {actual.weights, expected.weights}) {
      for (const double weight : weights.slice(last, keys, weights.size(last)).values()) {
        if (weight != 0) return testing::AssertionFailure() << "padding has the weight " << weight;
      }
    }
  }
  return testing::AssertionSuccess();
}

AttentionResult slice(const AttentionResult& result, int axis, int64_t begin, int64_t end) {
  return {result.out.slice(axis, begin, end), slice_if_present(result.lse, axis, begin, end),
          slice_if_present(result.weights, axis, begin, end)};
}

Context backwards_pool(Isa isa, int32_t threads) {
  const softlane_parallel_for backwards = [](void*, softlane_task task, void* data, size_t count) {
    while (count > 0) task(data, --count);
  };
  return {.isa = isa, .threads = threads, .parallel_for = backwards};
}

}  // namespace softlane::test
