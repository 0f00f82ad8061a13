#include <nanobind/stl/unique_ptr.h>

#include "batches.h"
#include "options.h"
#include "owned.h"
#include "quantize.h"
#include "scalars.h"

namespace softlane::python {
namespace {

std::unique_ptr<KVCache> create(nb::handle kv_heads, nb::handle head_dim, nb::handle value_dim,
                                softlane_dtype dtype) {
  const softlane_kv_cache_args args{sizeof args, read_integer("kv_heads", kv_heads),
                                    read_integer("head_dim", head_dim),
                                    read_size_or_none("value_dim", value_dim), dtype};
  softlane_kv_cache* cache = nullptr;
  check(softlane_kv_cache_create(&args, &cache));
  return guard(cache);
}

std::unique_ptr<KVCache> fork(KVCache& cache) {
  const auto lock = acquire<ReadLock>(cache.mutex);
  softlane_kv_cache* forked = nullptr;
  check(softlane_kv_cache_fork(cache.object.get(), &forked));
  return guard(forked);
}

int64_t length(KVCache& cache) {
  const auto lock = acquire<ReadLock>(cache.mutex);
  return softlane_kv_cache_length(cache.object.get());
}

void reserve(KVCache& cache, nb::handle length) {
  const int64_t tokens = read_integer("length", length);
  const auto lock = acquire<WriteLock>(cache.mutex);
  check(without_gil([&] { return softlane_kv_cache_reserve(cache.object.get(), tokens); }));
}

void truncate(KVCache& cache, nb::handle length) {
  const int64_t tokens = read_integer("length", length);
  const auto lock = acquire<WriteLock>(cache.mutex);
  check(softlane_kv_cache_truncate(cache.object.get(), tokens));
}

void append(KVCache& cache, nb::handle k, nb::handle v, nb::handle threads, nb::handle isa) {
  Call call(k, threads, isa);
  const Tensor keys = read_stored(call, "k", k);
  const Tensor values = read_stored(call, "v", v);
  const auto lock = acquire<WriteLock>(cache.mutex);
  call.run([&](const softlane_context* context) {
    return softlane_kv_cache_append(cache.object.get(), &keys, &values, context);
  });
}

nb::object attend(KVCache& cache, int64_t value_dim, nb::handle q, const nb::dict& options,
                  nb::handle return_weights, nb::handle return_lse, nb::handle out,
                  nb::handle threads, nb::handle isa) {
  Call call(q, threads, isa);
  softlane_attention_args args{sizeof args};
  args.q = call.input("q", q, 2);
  read_attention_options(call, options, args);
  AttentionExtras extras(return_weights, return_lse);
  const Shape rows = leading_axes(args.q, 1);
  nb::object result = call.output(args.out, Sizes(rows).then(value_dim).shape(), args.q.dtype, out);

  const auto lock = acquire<ReadLock>(cache.mutex);
  extras.create(call, args, rows, softlane_kv_cache_length(cache.object.get()), args.q.dtype);
  run_batches(
      call, leading_axes(args.q, 3),
      [&] {
        return Batches{{}, batched_tensors(args), out.is_none() ? nullptr : &args.out};
      },
      [&](const softlane_context* context) {
        return softlane_kv_cache_attend(cache.object.get(), &args, context);
      });
  return extras.results(std::move(result));
}

}  // namespace

void define_kv_cache(nb::module_& module) {
  const nb::class_<KVCache> type(module, "KVCache");
  define(module, "kv_cache_create", create);
  define(module, "kv_cache_fork", fork);
  define(module, "kv_cache_length", length);
  define(module, "kv_cache_reserve", reserve);
  define(module, "kv_cache_truncate", truncate);
  define(module, "kv_cache_append", append);
  define(module, "kv_cache_attend", attend);
}

}  // namespace softlane::python
