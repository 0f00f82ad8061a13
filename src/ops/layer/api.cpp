// Makes a multi-head layer from its weights, and counts what it holds.
#include "ops/layer/api.h"

#include <cstring>

#include "core/check_memory.h"
#include "core/check_tensor.h"
#include "core/entry.h"

namespace softlane::detail {
namespace {

// "name: its shape [..] <parts> other's [..]".
template <class... Parts>
[[noreturn]] void fail_to_match(const NamedTensor& named, const NamedTensor& other,
                                const Parts&... parts) {
  fail(named.name, "its shape ", shape_text(shape_of(named.tensor)), " does not match ", other.name,
       "'s ", shape_text(shape_of(other.tensor)), ": ", parts...);
}

void check_bias(const NamedTensor& bias, const NamedTensor& weights, Types floats) {
  if (!check_optional(bias.name, bias.tensor, floats)) return;
  if (!present(weights.tensor)) fail(bias.name, "needs ", weights.name);
  if (bias.tensor.rank != 1 || bias.tensor.shape[0] != weights.tensor.shape[1]) {
    fail_to_match(bias, weights, "it needs one element for each column");
  }
}

int64_t head_size(const NamedTensor& weights, int64_t heads) {
  const int64_t size = weights.tensor.shape[1] / heads;
  if (size == 0 || size > SOFTLANE_MAX_HEAD_DIM) {
    fail(weights.name, "its shape ", shape_text(shape_of(weights.tensor)), " gives ", heads,
         " heads a size of ", size, ", which is not from 1 to ", SOFTLANE_MAX_HEAD_DIM);
  }
  return size;
}

HeadSizes check_weights(const softlane_mha_args& args, Types floats) {
  const NamedTensor q{"w_q", args.w_q};
  const NamedTensor k{"w_k", args.w_k};
  const NamedTensor v{"w_v", args.w_v};
  const NamedTensor o{"w_o", args.w_o};
  for (const NamedTensor& named : {q, k, v}) check_tensor(named.name, named.tensor, floats, 2, 2);

  HeadSizes sizes{.heads = args.heads};
  if (args.heads < 1 || args.w_q.shape[1] % args.heads != 0) {
    fail("heads", "is ", args.heads, ", but must be at least 1 and divide the columns of w_q's ",
         shape_text(shape_of(args.w_q)));
  }
  sizes.head_dim = head_size(q, sizes.heads);
  sizes.kv_heads = args.w_k.shape[1] / sizes.head_dim;
  if (args.w_k.shape[1] % sizes.head_dim != 0 || sizes.kv_heads == 0 ||
      sizes.heads % sizes.kv_heads != 0) {
    fail_to_match(k, q, "its columns must be heads of size ", sizes.head_dim,
                  ", in a number that divides ", sizes.heads);
  }
  if (args.w_v.shape[0] != args.w_k.shape[0] || args.w_v.shape[1] % sizes.kv_heads != 0) {
    fail_to_match(v, k, "it needs the same rows, and columns for ", sizes.kv_heads, " equal heads");
  }
  sizes.value_dim = head_size(v, sizes.kv_heads);
  if (check_optional("w_o", args.w_o, floats, 2, 2) &&
      args.w_o.shape[0] != sizes.heads * sizes.value_dim) {
    fail_to_match(o, v, "it needs rows for ", sizes.heads, " heads of size ", sizes.value_dim);
  }
  check_bias({"b_q", args.b_q}, q, floats);
  check_bias({"b_k", args.b_k}, k, floats);
  check_bias({"b_v", args.b_v}, v, floats);
  check_bias({"b_o", args.b_o}, o, floats);
  return sizes;
}

int64_t count_of(const Tensor& tensor) { return present(tensor) ? element_count(tensor) : 0; }

}  // namespace

Projection::Projection(const Tensor& weights, const Tensor& bias, const Execution& execution) {
  if (present(weights)) weights_ = PackedMatrix(weights, execution);
  if (!present(bias)) return;
  const int64_t size = element_size(bias.dtype);
  bias_memory_ = Buffer(bias.shape[0] * size);
  bias_ = softlane_dense(bias_memory_.data(), bias.dtype, 1, bias.shape);
  for (int64_t i = 0; i < bias.shape[0]; ++i) {
    std::memcpy(address(bias_, i), address(bias, offset_of(bias, i)), size);
  }
}

}  // namespace softlane::detail

using namespace softlane::detail;

softlane_status softlane_mha_create(const softlane_mha_args* args, const softlane_context* context,
                                    softlane_mha** layer) {
  return guarded([&] {
    softlane_mha*& result = require_pointer("layer", layer);
    const Execution execution = read_context(context);
    const softlane_mha_args given = read_struct("args", args);
    const HeadSizes sizes = check_weights(given, float_types(execution));
    check_memory({{"w_q", given.w_q},
                  {"w_k", given.w_k},
                  {"w_v", given.w_v},
                  {"w_o", given.w_o},
                  {"b_q", given.b_q},
                  {"b_k", given.b_k},
                  {"b_v", given.b_v},
                  {"b_o", given.b_o}},
                 {}, execution);
    Projection q(given.w_q, given.b_q, execution);
    Projection k(given.w_k, given.b_k, execution);
    Projection v(given.w_v, given.b_v, execution);
    Projection o(given.w_o, given.b_o, execution);
    result = new softlane_mha{sizes, std::move(q), std::move(k), std::move(v), std::move(o)};
  });
}

void softlane_mha_destroy(softlane_mha* layer) { delete layer; }

softlane_status softlane_mha_parameter_count(const softlane_mha* layer, int64_t* count) {
  return guarded([&] {
    const softlane_mha& mha = require_pointer("layer", layer);
    int64_t total = 0;
    for (const Projection* projection : {&mha.q, &mha.k, &mha.v, &mha.o}) {
      total += count_of(projection->weights()) + count_of(projection->bias());
    }
    require_pointer("count", count) = total;
  });
}

softlane_status softlane_mha_multiplication_count(const softlane_mha* layer, int64_t queries,
                                                  int64_t keys, int64_t* count) {
  return guarded([&] {
    const softlane_mha& mha = require_pointer("layer", layer);
    check_range("queries", queries, 0, INT64_MAX);
    check_range("keys", keys, 0, INT64_MAX);
    const auto add_product = [&](int64_t sum, int64_t a, int64_t b) {
      if (__builtin_mul_overflow(a, b, &a) || __builtin_add_overflow(sum, a, &sum)) {
        fail("queries", "the count for ", queries, " queries and ", keys, " keys overflows");
      }
      return sum;
    };
    const int64_t per_pair = mha.sizes.heads * (mha.sizes.head_dim + mha.sizes.value_dim);
    const int64_t per_key = count_of(mha.k.weights()) + count_of(mha.v.weights());
    const int64_t per_query =
        add_product(count_of(mha.q.weights()) + count_of(mha.o.weights()), keys, per_pair);
    require_pointer("count", count) =
        add_product(add_product(0, keys, per_key), queries, per_query);
  });
}
