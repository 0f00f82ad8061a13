// Token files: the labels of a heatmap.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace softlane::cli {

using Tokens = std::vector<std::string>;

// Exactly `count` tokens in UTF-8: one per line, a JSON or Python list, or all on one line.
// Quotes are part of a token, unless `csv` says that they may enclose one.
Tokens parse_tokens(std::string_view file, size_t count, bool csv);

}  // namespace softlane::cli
