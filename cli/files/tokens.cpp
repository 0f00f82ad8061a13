#include "cli/files/tokens.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>

#include "cli/files/failure.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

// Removes what follows a backslash in a JSON or Python string, and returns its character.
char32_t take_escape(std::string_view& text) {
  const char32_t letter = take_character(text);
  constexpr std::u32string_view kLetters = U"bfnrt";
  if (const size_t at = kLetters.find(letter); at != std::u32string_view::npos) {
    return U"\b\f\n\r\t"[at];
  }
  const size_t kind = std::u32string_view(U"xuU").find(letter);
  if (kind == std::u32string_view::npos) return letter;
  const std::string_view digits = text.substr(0, size_t{2} << kind);
  uint32_t code = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
  text.remove_prefix(end - digits.data());
  return code;
}

std::optional<std::string> take_string(std::string_view& text) {
  if (text.find_first_of("'\"") != 0) return std::nullopt;
  const char32_t mark = take_character(text);
  std::string token;
  while (!text.empty()) {
    char32_t c = take_character(text);
    if (c == mark) return token;
    if (c == '\\' && !text.empty()) c = take_escape(text);
    if (c >= 0xD800 && c < 0xDC00 && text.starts_with("\\u")) {  // JSON's surrogate pairs
      text.remove_prefix(1);
      c = 0x10000 + ((c - 0xD800) << 10) + (take_escape(text) & 0x3FF);
    }
    append_character(token, c > 0x10FFFF || (c >= 0xD800 && c <= 0xDFFF) ? U'\uFFFD' : c);
  }
  return std::nullopt;
}

// Nothing unless all of `text` is a list of strings: "[CLS]" is a token.
std::optional<Tokens> parse_list(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return std::nullopt;
  text = trim(text.substr(1, text.size() - 2));
  Tokens tokens;
  do {
    const std::optional<std::string> token = take_string(text);
    if (!token) return std::nullopt;
    tokens.push_back(*token);
    text = trim(text);
    if (text.starts_with(',')) text = trim(text.substr(1));
  } while (!text.empty());
  return tokens;
}

Tokens split_words(std::string_view line, std::string_view separators) {
  Tokens words;
  while (!line.empty()) {
    const std::string_view word = line.substr(0, line.find_first_of(separators));
    if (!word.empty()) words.emplace_back(word);
    line.remove_prefix(std::min(word.size() + 1, line.size()));
  }
  return words;
}

// The readings of `text`, the most literal first.
std::vector<Tokens> readings(std::string_view text, bool csv) {
  if (std::optional<Tokens> list = parse_list(trim(text))) return {*list};

  Tokens lines;
  for (const std::string_view line : split_lines(text)) {
    lines.push_back(csv && line.starts_with('"') && split_cells(line, ',').size() == 1
                        ? split_cells(line, ',').front()
                        : std::string(line));
  }
  // A blank line may be a token, or only a blank line.
  const auto is_blank = [](const std::string& line) { return trim(line).empty(); };
  std::vector<Tokens> result{lines};
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  result.push_back(lines);
  std::erase(lines, "");
  result.push_back(lines);
  std::erase_if(lines, is_blank);
  result.push_back(lines);

  if (lines.size() == 1) {
    const std::string& line = lines.front();
    for (const char separator : {'\t', ',', ';'}) {
      const Tokens cells = split_cells(line, separator);
      if (cells.size() > 1) result.push_back(cells);
    }
    result.push_back(split_words(line, " \t"));
  } else if (!lines.empty() && is_one_of(lower_case(trim(lines.front())),
                                         {"token", "tokens", "tokens:", "# tokens"})) {
    result.emplace_back(lines.begin() + 1, lines.end());
  }
  return result;
}

}  // namespace

Tokens parse_tokens(std::string_view file, size_t count, bool csv) {
  const std::vector<Tokens> candidates = readings(decode_text(file, OtherEncoding::kRefuse), csv);
  for (const Tokens& tokens : candidates) {
    if (tokens.size() == count) return tokens;
  }
  fail("has ", candidates.back().size(), " tokens, but ", count, " are needed, one per line");
}

}  // namespace softlane::cli
