// Attention over keys that are paged, packed, or in the library's own cache.
#include <array>

#include "harness/cases/attention_trial.h"
#include "harness/corpus.h"
#include "harness/exact_attention.h"

namespace softlane::harness {
namespace {

// The same memory as pages of one KV head: [batch, 1, m, dim] becomes [pages, 1, size, dim], in
// reverse order.
Tensor as_reversed_pages(const Tensor& tokens, int64_t pages, int64_t size) {
  const int64_t dim = from_end(tokens, 0);
  Tensor paged = slice(view(tokens.data, tokens.dtype, {pages, 1, size, dim}), 3, pages - 1, pages);
  paged.shape[0] = pages;
  paged.strides[0] = -paged.strides[0];
  return paged;
}

void paged(Trial& t, int64_t n, softlane_dtype type) {
  constexpr int64_t kPageSize = 16;
  constexpr int64_t kPages = 10;
  AttentionArgs dense =
      with_operands(t, {.batch = 2, .n = n, .m = kPages / 2 * kPageSize, .kv_type = type});
  dense.causal = SOFTLANE_CAUSAL;
  dense.key_lengths = t.given({2}, {75, 30}, SOFTLANE_I64);
  const auto page = [](int64_t i) { return static_cast<double>(kPages - 1 - i); };
  const Tensor table = t.generated({2, kPages / 2}, page, SOFTLANE_I32);
  attend(t, dense, {}, [&](AttentionArgs args) {
    args.page_table = table;
    args.k = as_reversed_pages(args.k, kPages, kPageSize);
    args.v = as_reversed_pages(args.v, kPages, kPageSize);
    attention(args, t.context());
  });
}

// A prefill chunk and a decode step in one call.
void packed(Trial& t) {
  constexpr int64_t kWidth = 9;
  static constexpr std::array<int64_t, 3> kQueryStarts{0, 20, 21};
  static constexpr std::array<int64_t, 3> kKeyStarts{0, 33, 100};
  const AttentionArgs all{.q = t.normal({1, kQueryStarts.back(), kWidth}),
                          .k = t.normal({1, kKeyStarts.back(), kWidth}),
                          .v = t.normal({1, kKeyStarts.back(), kWidth}),
                          .causal = SOFTLANE_CAUSAL};
  std::vector<double> bounds;
  for (size_t b = 0; b < 2 && t.is_reference(); ++b) {
    AttentionArgs one = all;
    one.q = slice(all.q, 1, kQueryStarts[b], kQueryStarts[b + 1]);
    one.k = slice(all.k, 1, kKeyStarts[b], kKeyStarts[b + 1]);
    one.v = slice(all.v, 1, kKeyStarts[b], kKeyStarts[b + 1]);
    const ExactAttention model(AttentionCase::of(one));
    for (int64_t row = 0; row < from_end(one.q, 1); ++row) bounds.push_back(model.out_bound(row));
  }

  const Array& out = t.output(shape_of(all.q));
  AttentionArgs args = all;
  args.out = out;
  args.query_starts = view(kQueryStarts.data(), {3});
  args.key_starts = view(kKeyStarts.data(), {3});
  attention(args, t.context());
  t.allow(out, [&](int64_t i) { return bounds[i / kWidth]; });
}

// The reference stores the same bytes, so only attention's own error is allowed.
void cached(Trial& t, softlane_dtype type) {
  constexpr int64_t kKeys = 70;
  constexpr int64_t kShared = 40;
  const bool in_blocks = softlane_row_size(type, 1) == 0;
  const int64_t dim = in_blocks ? 64 : 40;
  const int64_t value_dim = in_blocks ? 32 : 7;
  // Keys with a common offset, for which an int8 cache uses its anchor.
  const Tensor k = t.uniform({2, kKeys, dim}, -50, 300, SOFTLANE_F32, 0x1p-7);
  // Already f16 for an f16 cache, because Bochs rounds a tie to f16 otherwise than a CPU does.
  const Tensor v = t.normal({2, kKeys, value_dim}, 1, type == SOFTLANE_F16 ? type : SOFTLANE_F32);
  KVCache first({.kv_heads = 2, .head_dim = dim, .value_dim = value_dim, .dtype = type});
  first.append(slice(k, 1, 0, kShared + 5), slice(v, 1, 0, kShared + 5), t.context());
  KVCache cache = first.fork();
  cache.truncate(kShared);
  cache.append(slice(k, 1, kShared, kKeys), slice(v, 1, kShared, kKeys), t.context());

  for (const int64_t n : {1, 9}) {
    const AttentionArgs dense{
        .q = t.normal({4, n, dim}), .k = k, .v = v, .causal = SOFTLANE_CAUSAL};
    attend(t, dense, {}, [&](AttentionArgs args) {
      args.k = args.v = {};
      cache.attend(args, t.context());
    });
  }
}

}  // namespace

Corpus key_storage_cases() {
  Kernel cache{"kv cache", {}};
  for (const softlane_dtype type :
       {SOFTLANE_F32, SOFTLANE_F16, SOFTLANE_BF16, SOFTLANE_I8, SOFTLANE_Q8_0, SOFTLANE_F8_E4M3}) {
    cache.cases.push_back({softlane_dtype_name(type), [=](Trial& t) { cached(t, type); }});
  }
  return {{"attention, paged packed",
           {{"paged decode", [](Trial& t) { paged(t, 1, SOFTLANE_F16); }},
            {"paged prefill", [](Trial& t) { paged(t, 13, SOFTLANE_F32); }},
            {"packed", packed}}},
          cache};
}

}  // namespace softlane::harness
