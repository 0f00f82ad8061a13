#pragma once

#include "kernels/kv_cache/kv_cache.h"

namespace softlane::detail::reference {

void store_rows(const RowsToStore& rows);

}  // namespace softlane::detail::reference
