// One attention call, checked and in a single form. The schedule, the kernels and the reference all
// start from this.
#pragma once

#include <algorithm>

#include "core/tensor.h"

namespace softlane::detail {

// Positions lie within this of 0, so a window twice as wide hides nothing, and no sum overflows.
inline constexpr int64_t kMaxPosition = int64_t{1} << 40;
inline constexpr int64_t kUnbounded = int64_t{1} << 60;

struct Sequence {
  int64_t index;
  int64_t first_query;  // along the query axis; not 0 only when queries are packed
  int64_t queries;
  int64_t first_key;  // likewise
  int64_t keys;
  int64_t first_position;  // of its query 0
};

// A key's element of k, v or a scale, and how many keys from it on are evenly spaced.
struct KeyRun {
  std::byte* data;
  int64_t keys;
};

struct AttentionProblem {
  int64_t batch;
  int64_t heads;
  int64_t kv_heads;
  int64_t queries;  // the length of q's query axis
  int64_t keys;     // no sequence has more
  int64_t dim;
  int64_t value_dim;

  // Each has its full rank, from the batch axis on, with a stride of 0 where it is broadcast.
  Tensor q, k, v, out, lse, weights;
  Tensor mask, block_mask, alibi, sinks, k_scale, v_scale;
  Tensor key_lengths, query_offsets, page_table, query_starts, key_starts;

  // Instead of page_table, for pages allocated one by one: where each begins. k, v and their scales
  // describe the first page, and the others are laid out like it.
  std::byte* const* pages;

  double scale;
  float softcap;  // 0 for none
  bool causal;
  bool top_left;
  bool mask_true_hides;
  int64_t window_left;  // kUnbounded for none
  int64_t window_right;
  int64_t global_tokens;
  int64_t block_queries;
  int64_t block_keys;

  [[nodiscard]] int64_t group() const { return heads / kv_heads; }

  [[nodiscard]] bool is_paged() const { return pages != nullptr || present(page_table); }

  [[nodiscard]] bool has_equal_lengths() const {
    return !present(key_lengths) && !present(key_starts) && !present(query_starts);
  }

  [[nodiscard]] Sequence sequence(int64_t index) const {
    const auto entry = [](const Tensor& list, int64_t i) {
      return load_index(list, offset_of(list, i));
    };
    Sequence result{index, 0, queries, 0, keys, 0};
    if (present(query_starts)) {
      result.first_query = entry(query_starts, index);
      result.queries = entry(query_starts, index + 1) - result.first_query;
    }
    if (present(key_starts)) {
      result.first_key = entry(key_starts, index);
      result.keys = entry(key_starts, index + 1) - result.first_key;
    } else if (present(key_lengths)) {
      result.keys = entry(key_lengths, index);
    }
    if (present(query_offsets)) {
      result.first_position = entry(query_offsets, index);
    } else if (!top_left) {
      result.first_position = result.keys - result.queries;
    }
    return result;
  }

  // `store` is k, v, k_scale or v_scale.
  [[nodiscard]] KeyRun locate(const Tensor& store, const Sequence& sequence, int64_t kv_head,
                              int64_t key) const {
    if (!is_paged()) {
      return {address(store, offset_of(store, sequence.index, kv_head, sequence.first_key + key)),
              sequence.keys - key};
    }
    const int64_t page = key / store.shape[2];
    const int64_t slot = key % store.shape[2];
    std::byte* in_first_page = address(store, offset_of(store, 0, kv_head, slot));
    if (pages != nullptr) return {pages[page] + (in_first_page - pages[0]), store.shape[2] - slot};
    const int64_t stored = load_index(page_table, offset_of(page_table, sequence.index, page));
    return {in_first_page + offset_of(store, stored) * element_size(store.dtype),
            store.shape[2] - slot};
  }
};

}  // namespace softlane::detail
