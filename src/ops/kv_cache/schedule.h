// Cuts an append into one task for each page and head.
#pragma once

#include "core/execution.h"
#include "ops/kv_cache/kernels.h"
#include "ops/kv_cache/pages.h"

namespace softlane::detail {

// Writes k and v, each [kv_heads, tokens, dim], to the slots after the last token. There is room.
void store_tokens(const KvPages& pages, const Tensor& k, const Tensor& v,
                  void (*store_rows)(const RowsToStore&), const Execution& execution);

}  // namespace softlane::detail
