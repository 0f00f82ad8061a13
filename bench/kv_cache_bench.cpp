// Decoding through the cache beside contiguous attention, and appending beside memcpy.
#include <memory>

#include "attention_calls.h"

namespace softlane::bench {
namespace {

std::shared_ptr<KVCache> cache_for(const AttentionWorkload& shape, softlane_dtype dtype) {
  return std::make_shared<KVCache>(
      softlane_kv_cache_args{.kv_heads = shape.kv_heads, .head_dim = shape.d, .dtype = dtype});
}

void add_decode(const AttentionWorkload& shape, softlane_dtype dtype) {
  const std::string name = std::string(softlane_dtype_name(dtype)) + "/" + shape.name;
  add_ratio("kv_cache/attend_over_contiguous/" + name, [=](Isa isa) {
    // There is no int8 problem, so an int8 cache runs beside contiguous f16.
    const AttentionProblem problem(shape, SOFTLANE_F32,
                                   dtype == SOFTLANE_I8 ? softlane_dtype{SOFTLANE_F16} : dtype);
    const std::shared_ptr<KVCache> cache = cache_for(shape, dtype);
    cache->append(problem.k, problem.v);
    const Call cached = [=] {
      cache->attend({.q = problem.q, .out = problem.out}, {.isa = isa, .threads = 1});
    };
    return Ratio{.run = cached, .baseline = attend(problem, isa), .max_cost = 1.12};
  });
}

void add_append(softlane_dtype dtype) {
  add_rate(std::string("kv_cache/append/") + softlane_dtype_name(dtype), [=](Isa isa) {
    const AttentionWorkload shape = attention_workload("llama2k");
    const AttentionProblem problem(shape);
    const Call append = [=, cache = cache_for(shape, dtype)] {
      cache->truncate(0);
      cache->append(problem.k, problem.v, {.isa = isa, .threads = 1});
    };
    return Rate{append, Bound::kCopy, shape.kv_bytes()};
  });
}

}  // namespace

void add_entries() {
  for (const softlane_dtype dtype : {SOFTLANE_F32, SOFTLANE_F16, SOFTLANE_BF16, SOFTLANE_I8}) {
    for (const char* name : {"decode256", "decode4k", "decode32k"}) {
      add_decode(attention_workload(name), dtype);
    }
    add_append(dtype);
  }
  add_append(SOFTLANE_Q8_0);
}

}  // namespace softlane::bench
