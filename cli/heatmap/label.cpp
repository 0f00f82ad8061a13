#include "cli/heatmap/label.h"

#include "cli/files/text.h"

namespace softlane::cli {
namespace {

constexpr double kWidest = 11;
constexpr int kMostCharacters = 64;  // combining marks have no width

// On the generous side, as the viewer chooses the font.
double width_of(char32_t c) {
  if ((c >= 0x300 && c < 0x370) || (c >= 0x200B && c <= 0x200F) || (c >= 0xFE00 && c <= 0xFE0F)) {
    return 0;
  }
  if (c >= 0x1100) return c >= 0x1F000 ? 1.3 : 1;
  if (std::u32string_view(U"mwMW@%").find(c) != std::u32string_view::npos) return 1;
  return (c >= 'A' && c <= 'Z') || c == '<' || c == '>' || c == '&' || c == '#' ? 0.8 : 0.62;
}

std::string escaped(char32_t c) {
  if (c == '<') return "&lt;";
  if (c == '>') return "&gt;";
  if (c == '&') return "&amp;";
  if (c == '\n') return "\\n";
  if (c == '\t') return "\\t";
  // XML has no way to write most control characters, so Unicode's pictures of them stand in.
  if (c < ' ') c += U'\u2400';
  if ((c >= 0x7F && c < 0xA0) || c == 0xFFFE || c == 0xFFFF || c == kNotUtf8) c = U'\uFFFD';
  std::string text;
  append_character(text, c);
  return text;
}

}  // namespace

Label label_for(std::string_view token) {
  const bool blank = token.find_first_not_of(' ') == std::string_view::npos;
  if (!trim(token).empty()) token = trim(token);
  Label label;
  for (int count = 0; !token.empty(); ++count) {
    const bool full = label.width > kWidest || count == kMostCharacters;
    char32_t c = take_character(token);
    if (blank) c = U'\u2423';
    if (full) c = U'\u2026';
    label.markup += escaped(c);
    label.width += c < ' ' ? 1.2 : width_of(c);
    if (full) break;
  }
  return label;
}

}  // namespace softlane::cli
