#include "cli/heatmap/svg.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <map>
#include <sstream>

#include "cli/files/failure.h"
#include "cli/heatmap/label.h"

namespace softlane::cli {
namespace {

// Lengths are in pixels.
constexpr int64_t kMargin = 20;
constexpr int64_t kGap = 16;
constexpr int64_t kHeaderHeight = 100;
constexpr int64_t kTitleHeight = 20;
constexpr int64_t kLeastWidth = 580;  // room for the caption
constexpr int64_t kPanelsWidth = 1150;
constexpr int64_t kLeastPanelWidth = 110;  // room for its title
constexpr int64_t kLabelPitch = 10;
constexpr int64_t kNumberedCell = 36;
constexpr int64_t kMostNumberedCellsPerSide = 12;
constexpr int64_t kMostNumberedCells = 2048;

constexpr int kLevels = 64;
constexpr int kNanLevel = kLevels;
constexpr int kHiddenLevel = -1;
constexpr const char* kHiddenFill = "url(#hidden)";

// The weight at the dark end of the colour bar: the least power of ten that none passes.
double top_weight(const Heatmap& map) {
  float largest = 0;
  for (const float weight : map.cells) largest = weight > largest ? weight : largest;
  double top = 1;
  while (largest > 0 && largest <= top / 10) top /= 10;
  return top;
}

// The square root spreads the small weights, which are most of them.
int level_of(float weight, double top) {
  if (weight == Heatmap::kHidden) return kHiddenLevel;
  if (std::isnan(weight)) return kNanLevel;
  return std::min(static_cast<int>(std::sqrt(weight / top) * kLevels), kLevels - 1);
}

// From cream through green to navy, ever darker, so that it reads in grey too.
std::string colour_of(int level) {
  if (level == kNanLevel) return "#e0218a";
  static constexpr std::array<std::array<int, 3>, 5> kStops{
      {{255, 252, 224}, {170, 220, 170}, {56, 168, 184}, {36, 90, 166}, {14, 22, 74}}};
  constexpr int kPerStop = kLevels / (kStops.size() - 1);
  const auto channel = [&](int c) {
    const int from = kStops[level / kPerStop][c];
    return from + (kStops[level / kPerStop + 1][c] - from) * (level % kPerStop) / kPerStop;
  };
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "#%02x%02x%02x", channel(0), channel(1), channel(2));
  return text.data();
}

std::string number_for(float weight) {
  if (std::isnan(weight)) return "NaN";
  if (weight < 0.005F) return "&lt;.01";
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.2f", weight);
  return text.data();
}

// The labels along one side of a panel.
struct Axis {
  std::vector<Label> labels;
  int64_t pitch = 0;  // from one label to the next
  int64_t depth = 0;  // of the longest
};

Axis axis_for(const Tokens& tokens, int64_t count, int64_t per_cell, int64_t cell, int64_t font) {
  const int64_t least_pitch = tokens.empty() ? 2 * kLabelPitch : kLabelPitch;
  const int64_t cells_per_label = (least_pitch + cell - 1) / cell;
  const int64_t step = cells_per_label * per_cell;
  Axis axis{.pitch = cells_per_label * cell};
  for (int64_t i = 0; i < count; i += step) {
    std::string text = tokens.empty() ? std::to_string(i) : tokens[i];
    if (!tokens.empty() && step > 1) text = join(i, ' ', text);
    axis.labels.push_back(label_for(text));
    const double width = axis.labels.back().width * static_cast<double>(font);
    axis.depth = std::max(axis.depth, static_cast<int64_t>(width) + 1);
  }
  return axis;
}

class Drawing {
 public:
  explicit Drawing(const Heatmap& map) : map_(map), top_(top_weight(map)) {
    const int64_t side = std::max(map.rows(), map.columns());
    numbered_ = side <= kMostNumberedCellsPerSide && std::ssize(map.cells) <= kMostNumberedCells;
    const int64_t room = map.panels() > 4 ? 360 : 540;
    const bool labels_each = !map.key_tokens.empty() && map.keys_per_cell == 1;
    cell_ = std::clamp<int64_t>(room / side, labels_each ? kLabelPitch : 2, 20);
    if (numbered_) cell_ = side <= 6 ? kNumberedCell + 12 : kNumberedCell;
    font_ = std::clamp<int64_t>(cell_, kLabelPitch, 13);
    queries_ = axis_for(map.query_tokens, map.queries, map.queries_per_cell, cell_, font_);
    keys_ = axis_for(map.key_tokens, map.keys, map.keys_per_cell, cell_, font_);
    upright_keys_ = keys_.depth < keys_.pitch;

    step_x_ = std::max(panel_width(), kLeastPanelWidth) + kGap;
    step_y_ = kTitleHeight + panel_height() + (upright_keys_ ? font_ : keys_.depth) + kGap;
    const int64_t most = std::clamp<int64_t>(kPanelsWidth / step_x_, 1, map.panels());
    down_ = (map.panels() + most - 1) / most;
    across_ = (map.panels() + down_ - 1) / down_;
  }

  std::string draw() {
    const int64_t left = kMargin + queries_.depth + 4;
    const int64_t width = std::max(left + across_ * step_x_ - kGap + kMargin, kLeastWidth);
    const int64_t height = kHeaderHeight + down_ * step_y_ + kMargin / 2;
    write("<?xml version='1.0' encoding='UTF-8'?>\n<svg xmlns='http://www.w3.org/2000/svg' width='",
          width, "' height='", height, "' viewBox='0 0 ", width, ' ', height,
          "' font-family='Helvetica, Arial, sans-serif' font-size='12' fill='#222'>");
    write("<title>Attention weights</title>");
    write(
        "<defs><pattern id='hidden' width='6' height='6' patternUnits='userSpaceOnUse'>"
        "<rect width='6' height='6' fill='#e9e9ec'/>"
        "<path d='M0 6L6 0M-1 1L1-1M5 7L7 5' stroke='#cfcfd6'/></pattern></defs>");
    rectangle(0, 0, width, height, "#fff");
    draw_header();
    for (int64_t panel = 0; panel < map_.panels(); ++panel) {
      write("<g class='panel' transform='translate(", left + panel % across_ * step_x_, ' ',
            kHeaderHeight + kTitleHeight + panel / across_ * step_y_, ")'>");
      draw_panel(panel);
      write("</g>");
    }
    write("</svg>");
    return svg_.str();
  }

 private:
  [[nodiscard]] int64_t panel_width() const { return map_.columns() * cell_; }
  [[nodiscard]] int64_t panel_height() const { return map_.rows() * cell_; }

  template <class... Parts>
  void write(const Parts&... parts) {
    (svg_ << ... << parts) << '\n';
  }

  void rectangle(int64_t x, int64_t y, int64_t width, int64_t height, const std::string& fill,
                 const char* more = "") {
    write("<rect x='", x, "' y='", y, "' width='", width, "' height='", height, "' fill='", fill,
          "'", more, "/>");
  }

  void text(int64_t x, int64_t y, const std::string& markup, const char* more = "") {
    write("<text x='", x, "' y='", y, "'", more, ">", markup, "</text>");
  }

  void draw_header() {
    text(kMargin, 28, "Attention weights", " font-size='17' font-weight='bold'");
    std::string caption = "Rows are queries, and columns are keys.";
    if (map_.queries_per_cell * map_.keys_per_cell > 1) {
      caption += join(" A cell is the largest of ", map_.queries_per_cell, " \u00D7 ",
                      map_.keys_per_cell, " weights.");
    }
    text(kMargin, 47, caption, " fill='#555'");

    constexpr int64_t kTop = 58;
    constexpr int64_t kHeight = 14;
    constexpr int64_t kPerLevel = 5;
    constexpr int64_t kBar = kLevels * kPerLevel;
    for (int level = 0; level < kLevels; ++level) {
      rectangle(kMargin + level * kPerLevel, kTop, kPerLevel, kHeight, colour_of(level),
                " shape-rendering='crispEdges'");
    }
    rectangle(kMargin, kTop, kBar, kHeight, "none", " stroke='#999'");
    for (const double share : {0.0, 0.02, 0.1, 0.25, 0.5, 1.0}) {
      const int64_t x = kMargin + std::lround(std::sqrt(share) * kBar);
      rectangle(x, kTop + kHeight, 1, 3, "#777");
      text(x, kTop + kHeight + 14, join(share * top_), " font-size='10' text-anchor='middle'");
    }

    int64_t x = kMargin + kBar + 20;
    const auto legend = [&](int level, const std::string& fill, const char* name) {
      const auto has_level = [&](float weight) { return level_of(weight, top_) == level; };
      if (std::ranges::none_of(map_.cells, has_level)) return;
      rectangle(x, kTop, kHeight, kHeight, fill, " stroke='#999'");
      text(x + kHeight + 5, kTop + 11, name);
      x += 74;
    };
    legend(kHiddenLevel, kHiddenFill, "hidden");
    legend(kNanLevel, colour_of(kNanLevel), "NaN");
  }

  void draw_panel(int64_t panel) {
    const std::string sequence = map_.batch > 1 ? join("seq ", panel / map_.heads, ", ") : "";
    if (map_.panels() > 1) {
      text(0, -6, join(sequence, "head ", panel % map_.heads), " font-weight='bold'");
    }
    rectangle(0, 0, panel_width(), panel_height(), kHiddenFill);
    draw_cells(panel);
    rectangle(0, 0, panel_width(), panel_height(), "none", " stroke='#999'");
    if (numbered_) draw_numbers(panel);

    const int64_t middle = cell_ / 2 + font_ / 3;
    write("<g font-size='", font_, "' text-anchor='end'>");
    for (int64_t i = 0; panel % across_ == 0 && i < std::ssize(queries_.labels); ++i) {
      text(-4, i * queries_.pitch + middle, queries_.labels[i].markup);
    }
    for (int64_t i = 0; i < std::ssize(keys_.labels); ++i) {
      const std::string& markup = keys_.labels[i].markup;
      if (upright_keys_) {
        text(i * keys_.pitch + cell_ / 2, panel_height() + font_ + 2, markup,
             " text-anchor='middle'");
      } else {
        text(-panel_height() - 4, i * keys_.pitch + middle, markup, " transform='rotate(-90)'");
      }
    }
    write("</g>");
  }

  // One path for each colour, made of runs of cells, keeps the file small.
  void draw_cells(int64_t panel) {
    std::map<int, std::string> paths;
    for (int64_t row = 0; row < map_.rows(); ++row) {
      const float* cells = &map_.cells[map_.index(panel, row, 0)];
      for (int64_t begin = 0, end = 0; begin < map_.columns(); begin = end) {
        const int level = level_of(cells[begin], top_);
        while (end < map_.columns() && level_of(cells[end], top_) == level) ++end;
        if (level != kHiddenLevel) paths[level] += join('M', begin, ' ', row, 'h', end - begin);
      }
    }
    write("<g transform='scale(", cell_, ") translate(0 .5)' shape-rendering='crispEdges'>");
    for (const auto& [level, path] : paths) {
      write("<path stroke='", colour_of(level), "' d='", path, "'/>");
    }
    write("</g>");
  }

  void draw_numbers(int64_t panel) {
    write("<g text-anchor='middle'>");
    for (int64_t row = 0; row < map_.rows(); ++row) {
      for (int64_t column = 0; column < map_.columns(); ++column) {
        const float weight = map_.cells[map_.index(panel, row, column)];
        if (weight == Heatmap::kHidden) continue;
        const bool dark = level_of(weight, top_) > kLevels * 9 / 16;
        text(column * cell_ + cell_ / 2, row * cell_ + cell_ / 2 + 4, number_for(weight),
             dark ? " fill='#fff'" : "");
      }
    }
    write("</g>");
  }

  const Heatmap& map_;
  double top_;
  std::ostringstream svg_;
  bool numbered_;
  bool upright_keys_;
  int64_t cell_;
  int64_t font_;
  Axis queries_;
  Axis keys_;
  int64_t step_x_;  // from one panel to the next
  int64_t step_y_;
  int64_t across_;  // panels side by side
  int64_t down_;
};

}  // namespace

std::string draw_svg(const Heatmap& map) { return Drawing(map).draw(); }

}  // namespace softlane::cli
