#include "cli/files/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "cli/files/failure.h"

namespace softlane::cli {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool is_surrogate(char32_t unit) { return unit >= 0xD800 && unit <= 0xDFFF; }

// The number of the line that comes to hold whatever is appended to `text`.
size_t current_line(const std::string& text) { return split_lines(text + '.').size(); }

std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::string text;
  const auto take_unit = [&]() -> char32_t {
    if (bytes.size() < 2) fail("line ", current_line(text), ": the UTF-16 text is cut short");
    const auto high = static_cast<uint8_t>(bytes[big_endian ? 0 : 1]);
    const auto low = static_cast<uint8_t>(bytes[big_endian ? 1 : 0]);
    bytes.remove_prefix(2);
    return high << 8 | low;
  };
  while (!bytes.empty()) {
    char32_t character = take_unit();
    if (is_surrogate(character)) {
      const char32_t second = take_unit();
      if (character >= 0xDC00 || second < 0xDC00 || second > 0xDFFF) {
        fail("line ", current_line(text), ": the UTF-16 text is damaged");
      }
      character = 0x10000 + ((character - 0xD800) << 10) + (second - 0xDC00);
    }
    append_character(text, character);
  }
  return text;
}

std::string from_utf8(std::string_view bytes, OtherEncoding other) {
  std::string text;
  while (!bytes.empty()) {
    const auto first = static_cast<uint8_t>(bytes[0]);
    const char32_t character = take_character(bytes);
    if (character == kNotUtf8 && other == OtherEncoding::kRefuse) {
      fail("line ", current_line(text), ": is not UTF-8; save the file as UTF-8");
    }
    append_character(text, character == kNotUtf8 ? first : character);
  }
  return text;
}

// Removes a quoted cell from the start of `line`, and returns what it stands for. Takes nothing
// if the quote is never closed.
std::string take_quoted(std::string_view& line) {
  std::string cell;
  if (!line.starts_with('"')) return cell;
  for (size_t i = 1; i < line.size(); ++i) {
    if (line[i] == '"' && !line.substr(++i).starts_with('"')) {
      line.remove_prefix(i);
      return cell;
    }
    cell += line[i];
  }
  return {};
}

}  // namespace

std::string decode_text(std::string_view file, OtherEncoding other) {
  const bool big_endian = file.starts_with("\xFE\xFF");
  std::string text = big_endian || file.starts_with("\xFF\xFE") ? from_utf16(file, big_endian)
                                                                : from_utf8(file, other);
  if (const size_t zero = text.find('\0'); zero != std::string::npos) {
    fail("line ", current_line(text.substr(0, zero)),
         ": holds a zero byte, so this is not UTF-8 text, nor UTF-16 with a byte-order mark");
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

char32_t take_character(std::string_view& text) {
  const std::string_view bytes = text;
  text.remove_prefix(1);
  const auto first = static_cast<uint8_t>(bytes[0]);
  const auto length = static_cast<size_t>(std::countl_one(first));
  if (length == 0) return first;
  if (length == 1 || length > 4 || length > bytes.size()) return kNotUtf8;

  char32_t character = first & (0x7FU >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return kNotUtf8;
    character = character << 6 | (byte & 0x3F);
  }
  constexpr std::array<char32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  if (character < kSmallest[length] || character > 0x10FFFF || is_surrogate(character)) {
    return kNotUtf8;
  }
  text.remove_prefix(length - 1);
  return character;
}

void append_character(std::string& text, char32_t character) {
  if (character < 0x80) return text.push_back(static_cast<char>(character));
  int following = 1;
  if (character >= 0x800) following = character < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80U >> following | character >> (6 * following));
  while (following-- > 0) text += static_cast<char>(0x80 | (character >> (6 * following) & 0x3F));
}

std::vector<std::string_view> split_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find_first_of("\r\n")));
    text.remove_prefix(lines.back().size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  return lines;
}

std::vector<std::string> split_cells(std::string_view line, char separator) {
  const std::string ends = separator == ' ' ? " \t" : std::string(1, separator);
  std::vector<std::string> cells;
  if (separator == ' ') line = trim(line);
  while (true) {
    const size_t start = line.find_first_not_of(separator == '\t' ? " " : " \t");
    line.remove_prefix(std::min(start, line.size()));
    std::string cell = take_quoted(line);
    const size_t end = line.find_first_of(ends);
    cells.emplace_back(trim(cell.append(line.substr(0, end))));
    if (end == std::string_view::npos) return cells;
    line.remove_prefix(end + 1);
  }
}

std::string_view trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00A0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

bool is_one_of(std::string_view text, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, text) != choices.end();
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const char32_t c = take_character(text);
    append_character(result, c < ' ' || (c >= 0x7F && c < 0xA0) || c == kNotUtf8 ? U'?' : c);
  }
  return result;
}

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 60;
  return join('\'', printable(text.substr(0, kLongest)), text.size() > kLongest ? "...'" : "'");
}

}  // namespace softlane::cli
