// softlane softmax: softmax or log-softmax of a file.
#pragma once

#include "cli/commands/operands.h"

namespace softlane::cli {

struct SoftmaxOptions : CommonOptions {
  std::string x;
  int32_t axis = -1;
  bool log = false;
};

void run_softmax(const SoftmaxOptions& options);

}  // namespace softlane::cli
