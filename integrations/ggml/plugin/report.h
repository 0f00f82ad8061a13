// What the plug-in tells its user, on standard error.
#pragma once

#include <string_view>

namespace softlane::ggml {

// Prints a line, unless this process has printed it before.
void say_once(std::string_view message);

// Tells `softlane llama` that the plug-in is at work, and starts the summary of SOFTLANE_VERBOSE.
void report_attached(const char* ggml_version);

// For that summary. An empty `why_left` stands for a node that softlane computed.
void count_node(std::string_view op, std::string_view why_left);

}  // namespace softlane::ggml
