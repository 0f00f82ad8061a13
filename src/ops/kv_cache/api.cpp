#include "ops/kv_cache/api.h"

#include <algorithm>

#include "core/check_tensor.h"
#include "core/entry.h"
#include "core/query_workspace.h"
#include "ops/quantize/schedule.h"

namespace softlane::detail {
namespace {

constexpr int64_t kMaxKvHeads = 65536;

// Returns the tensor as [kv_heads, tokens, dim]. It may leave out one head, or add a batch of 1.
Tensor read_new_rows(const char* name, const Tensor* given, const Tensor& stored,
                     const Execution& execution) {
  check_tensor(name, require_pointer(name, given), float_types(execution) | kStoredTypes, 2, 4);
  const Tensor full = with_rank(*given, 4);
  if (full.shape[0] != 1 || full.shape[1] != stored.shape[0] || full.shape[3] != stored.shape[2]) {
    fail(name, "its shape is ", shape_text(shape_of(*given)), ", but this cache takes [",
         stored.shape[0], ", tokens, ", stored.shape[2], "]");
  }
  Tensor rows{full.data, full.dtype, 3, {}, {}};
  std::copy_n(full.shape + 1, 3, rows.shape);
  std::copy_n(full.strides + 1, 3, rows.strides);
  return rows;
}

void check_whole_blocks(const char* name, int64_t dim, DType dtype) {
  if (dim % facts_of(dtype).block_elements == 0) return;
  fail(name, "is ", dim, ", but ", softlane_dtype_name(dtype), " needs a multiple of ",
       facts_of(dtype).block_elements, "; int8 takes any size");
}

AttentionProblem read_attend(const softlane_kv_cache* cache, const softlane_attention_args* args,
                             const Execution& execution) {
  const KvPages& pages = require_pointer("cache", cache).pages;
  return describe_cached_attention(pages, pages.length(), read_struct("args", args), execution);
}

}  // namespace

void check_unset(std::initializer_list<NamedTensor> tensors, const char* supplier) {
  for (const NamedTensor& named : tensors) {
    if (present(named.tensor) || named.tensor.data != nullptr) {
      fail(named.name, "must be left unset with ", supplier);
    }
  }
}

AttentionProblem describe_cached_attention(const KvPages& pages, int64_t keys,
                                           softlane_attention_args args,
                                           const Execution& execution) {
  check_unset({{"k", args.k},
               {"v", args.v},
               {"k_scale", args.k_scale},
               {"v_scale", args.v_scale},
               {"key_lengths", args.key_lengths},
               {"page_table", args.page_table},
               {"key_rows", args.key_rows},
               {"key_starts", args.key_starts}},
              "a cache");
  const Tensor& stored = pages.layout().k.rows;
  check_tensor("q", args.q, float_types(execution), 2, 4);
  const Tensor q = with_rank(args.q, 4);
  if (q.shape[1] % stored.shape[0] != 0 || q.shape[3] != stored.shape[2]) {
    fail("q", "its shape is ", shape_text(shape_of(args.q)),
         ", but this cache takes [a multiple of ", stored.shape[0], ", queries, ", stored.shape[2],
         "]");
  }

  const KvPages::Page first = keys > 0 && keys <= pages.length() ? pages.page(0) : pages.layout();
  args.k = first.k.rows;
  args.v = first.v.rows;
  args.k_scale = first.k.scales;
  args.v_scale = first.v.scales;
  if (keys == 0) {
    for (Tensor* part : {&args.k, &args.v, &args.k_scale, &args.v_scale}) part->shape[1] = 0;
    return describe_attention(args, execution);
  }
  // A cache that has no page yet must still be planned for as paged.
  static constexpr std::byte* kNoPage = nullptr;
  const SeparatePages separate{keys <= pages.length() ? pages.addresses() : &kNoPage, keys};
  return describe_attention(args, execution, &separate);
}

void append_tokens(KvPages& pages, const Tensor& k, const Tensor& v, const Execution& execution) {
  if (k.shape[1] == 0) return;
  const int64_t length = pages.length() + k.shape[1];
  if (length > SOFTLANE_MAX_KEYS) {
    fail("k", "would bring the cache to ", length, " tokens, past the limit of ",
         SOFTLANE_MAX_KEYS);
  }
  check_fits("k", k, pages.dtype(), execution);
  check_fits("v", v, pages.dtype(), execution);
  pages.make_room(length);
  store_tokens(pages, k, v, execution);
  pages.set_length(length);
}

}  // namespace softlane::detail

using namespace softlane::detail;

softlane_status softlane_kv_cache_create(const softlane_kv_cache_args* args,
                                         softlane_kv_cache** cache) {
  return guarded([&] {
    softlane_kv_cache*& result = require_pointer("cache", cache);
    const softlane_kv_cache_args given = read_struct("args", args);
    const int64_t value_dim = given.value_dim != 0 ? given.value_dim : given.head_dim;
    const DType dtype = given.dtype != SOFTLANE_NONE ? given.dtype : DType{SOFTLANE_F32};
    check_range("kv_heads", given.kv_heads, 1, kMaxKvHeads);
    check_range("head_dim", given.head_dim, 1, SOFTLANE_MAX_HEAD_DIM);
    check_range("value_dim", value_dim, 1, SOFTLANE_MAX_HEAD_DIM);
    check_range("reserved", given.reserved, 0, 0);
    check_type("dtype", dtype, float_types({}) | type_bit(SOFTLANE_I8) | kStoredTypes);
    check_whole_blocks("head_dim", given.head_dim, dtype);
    check_whole_blocks("value_dim", value_dim, dtype);
    result = new softlane_kv_cache{KvPages(given.kv_heads, given.head_dim, value_dim, dtype)};
  });
}

void softlane_kv_cache_destroy(softlane_kv_cache* cache) { delete cache; }

softlane_status softlane_kv_cache_fork(const softlane_kv_cache* cache, softlane_kv_cache** fork) {
  return guarded([&] {
    softlane_kv_cache*& result = require_pointer("fork", fork);
    result = new softlane_kv_cache{require_pointer("cache", cache).pages.fork()};
  });
}

int64_t softlane_kv_cache_length(const softlane_kv_cache* cache) {
  return cache != nullptr ? cache->pages.length() : 0;
}

softlane_status softlane_kv_cache_reserve(softlane_kv_cache* cache, int64_t length) {
  return guarded([&] {
    check_range("length", length, 0, SOFTLANE_MAX_KEYS);
    require_pointer("cache", cache).pages.make_room(length);
  });
}

softlane_status softlane_kv_cache_append(softlane_kv_cache* cache, const softlane_tensor* k,
                                         const softlane_tensor* v,
                                         const softlane_context* context) {
  return guarded([&] {
    KvPages& pages = require_pointer("cache", cache).pages;
    const Execution execution = read_context(context);
    const Tensor keys = read_new_rows("k", k, pages.layout().k.rows, execution);
    const Tensor values = read_new_rows("v", v, pages.layout().v.rows, execution);
    if (values.shape[1] != keys.shape[1]) {
      fail("v", "its shape ", shape_text(shape_of(*v)), " and k's ", shape_text(shape_of(*k)),
           " differ in tokens");
    }
    check_memory({{"k", keys}, {"v", values}}, {}, execution);
    append_tokens(pages, keys, values, execution);
  });
}

softlane_status softlane_kv_cache_truncate(softlane_kv_cache* cache, int64_t length) {
  return guarded([&] {
    KvPages& pages = require_pointer("cache", cache).pages;
    check_range("length", length, 0, pages.length());
    pages.set_length(length);
  });
}

softlane_status softlane_kv_cache_attend(const softlane_kv_cache* cache,
                                         const softlane_attention_args* args,
                                         const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    const AttentionProblem problem = read_attend(cache, args, execution);
    check_attention_data(problem, execution);
    attend_cached(cache->pages, problem, execution);
  });
}

softlane_status softlane_kv_cache_attend_workspace_size(const softlane_kv_cache* cache,
                                                        const softlane_attention_args* args,
                                                        const softlane_context* context,
                                                        size_t* bytes) {
  return query_workspace(
      context, bytes, cached_attend_arena_bytes,
      [&](const Execution& execution) { return read_attend(cache, args, execution); });
}
