// Attention's part of the tables in tuning.h. It has its own header so that tuning attention
// recompiles nothing else.
#pragma once

#include "tuning/family.h"

namespace softlane::detail {

struct AttentionTuning {
  struct Forward {
  } forward;

  struct Backward {
  } backward;
};

inline constexpr PerFamily<AttentionTuning> kAttentionTuning{
    .generic = {},
    .avx2 = {},
    .avx512 = {},
    .neon = {},
};

}  // namespace softlane::detail
