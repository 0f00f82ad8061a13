#pragma once

#include "ops/kv_cache/kernels.h"

namespace softlane::detail::reference {

void store_rows(const RowsToStore& rows);

}  // namespace softlane::detail::reference
