#pragma once

#include "ops/kv_cache/kernels.h"

namespace softlane::detail::reference {

extern const KvCacheKernels kKvCacheKernels;

}  // namespace softlane::detail::reference
