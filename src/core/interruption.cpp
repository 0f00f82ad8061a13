#include "core/interruption.h"

#include "core/error.h"

namespace softlane::detail {

void fail_interrupted() {
  fail_with(SOFTLANE_INTERRUPTED, "interrupted", "asked the call to stop");
}

}  // namespace softlane::detail
