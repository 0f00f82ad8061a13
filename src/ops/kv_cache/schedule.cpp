#include "ops/kv_cache/schedule.h"

#include <algorithm>

namespace softlane::detail {

void store_tokens(const KvPages& pages, const Tensor& k, const Tensor& v,
                  void (*store_rows)(const RowsToStore&), const Execution& execution) {
  const int64_t heads = k.shape[0];
  const int64_t start = pages.length();
  const int64_t end = start + k.shape[1];
  const int64_t first_page = start / KvPages::kTokens;
  const int64_t tasks = (ceil_div(end, KvPages::kTokens) - first_page) * heads;
  const double cycles = static_cast<double>(element_count(k) + element_count(v)) / 2;

  run_tasks(execution, workers_for(execution, cycles, tasks), tasks, [&](int64_t task, int) {
    const int64_t index = first_page + task / heads;
    const int64_t head = task % heads;
    const int64_t first = std::max(start, index * KvPages::kTokens);
    const int64_t tokens = std::min(end, (index + 1) * KvPages::kTokens) - first;
    const auto slot_in = [&](const Tensor& part) -> void* {
      return present(part) ? address(part, offset_of(part, head, first % KvPages::kTokens))
                           : nullptr;
    };
    const auto store = [&](const Tensor& from, const StoredRows& to) {
      store_rows({.from = {address(from, offset_of(from, head, first - start)),
                           from.dtype,
                           2,
                           {tokens, from.shape[2]},
                           {from.strides[1], from.strides[2]}},
                  .to = slot_in(to.rows),
                  .dtype = to.rows.dtype,
                  .scales = static_cast<float*>(slot_in(to.scales))});
    };
    const KvPages::Page page = pages.page(index);
    store(k, page.k);
    store(v, page.v);
  });
}

}  // namespace softlane::detail
