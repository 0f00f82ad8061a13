// Draws a heatmap: a panel for each head, under a colour bar.
#pragma once

#include <string>

#include "cli/heatmap/heatmap.h"

namespace softlane::cli {

std::string draw_svg(const Heatmap& map);

}  // namespace softlane::cli
