// softlane attend: attention over files.
#pragma once

#include <vector>

#include "cli/commands/operands.h"

namespace softlane::cli {

struct AttendOptions : CommonOptions {
  std::string q;
  std::string k;  // without k and v, q is an archive that holds all three
  std::string v;
  bool causal = false;
  bool causal_top_left = false;
  std::vector<int64_t> key_lengths;
  std::optional<int64_t> window_left;
  std::optional<int64_t> window_right;
  int64_t global_tokens = 0;
  std::optional<float> softcap;
  std::string alibi;
  std::string sinks;
  std::string weights;
  std::string lse;
  std::string heatmap;
  std::string tokens;
  std::string query_tokens;
};

void run_attend(const AttendOptions& options);

}  // namespace softlane::cli
