#include "cli/files/grid.h"

#include <algorithm>

#include "cli/files/failure.h"
#include "cli/files/number.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

constexpr auto kNowhere = std::string_view::npos;
using Cells = std::vector<std::string>;

struct Line {
  size_t number;
  std::string_view text;
};

size_t count_filled(const Cells& cells) { return cells.size() - std::ranges::count(cells, ""); }

// Spells typographic and full-width signs, digits and spaces in one way.
std::string plain_characters(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    char32_t c = take_character(text);
    if (c >= U'\uFF01' && c <= U'\uFF5E') c -= U'\uFF01' - U'!';
    if (c == U'\u2212' || c == U'\u2013') c = '-';
    if (c == U'\u2009' || c == U'\u202F') c = U'\u00A0';
    if (c == U'\u3000') c = ' ';
    if (c != U'\uFEFF' && c != U'\u200B') append_character(plain, c);
  }
  return plain;
}

// What a spreadsheet writes in place of a number, and so no comment.
bool begins_with_error_value(std::string_view text) {
  return is_one_of(text.substr(0, 4),
                   {"#N/A", "#DIV", "#NUM", "#REF", "#VAL", "#NAM", "#NUL", "#SPI", "#CAL"});
}

std::string_view without_comment(std::string_view line) {
  const size_t hash = line.find('#');
  if (hash == kNowhere || begins_with_error_value(line.substr(hash))) return line;
  return hash == 0 || line[hash - 1] == ' ' || line[hash - 1] == '\t' ? line.substr(0, hash) : line;
}

// Empty rows, and the rules and fences of Markdown.
bool is_decoration(std::string_view line) {
  line = trim(line);
  const char* filler = line.find("---") == kNowhere ? " \t,;|\"" : " \t|:+-";
  return line.starts_with("```") || line.find_first_not_of(filler) == kNowhere;
}

// Whether the line holds values only, wherever its cells may end.
bool is_all_values(std::string_view line) {
  std::string spaced(line);
  std::ranges::replace_if(
      spaced, [](char c) { return c == ',' || c == ';' || c == '|' || c == '"'; }, ' ');
  return std::ranges::all_of(split_cells(spaced, ' '), is_value);
}

// "1,5, 2,5" uses the comma both inside its numbers and between them.
bool has_commas_of_two_kinds(std::string_view line) {
  const Cells words = split_cells(line, ' ');
  return words.size() > 1 && words.front().ends_with(',') &&
         line.find_first_of(".\"") == kNowhere &&
         std::ranges::all_of(words, [](const std::string& word) {
           return count_filled(split_cells(word, ',')) == 2;
         });
}

char find_separator(const std::vector<Line>& lines, bool decimal_comma) {
  std::vector<std::string_view> body;
  for (const Line& line : lines) {
    if (!is_all_values(line.text)) continue;
    if (has_commas_of_two_kinds(line.text)) {
      fail("line ", line.number,
           ": commas seem to mark both decimals and cells; put semicolons between the cells");
    }
    body.push_back(trim(line.text));
  }
  if (body.empty()) body.push_back(trim(lines.back().text));

  const auto splits = [&](char separator) {
    return std::ranges::any_of(
        body, [&](std::string_view line) { return split_cells(line, separator).size() > 1; });
  };
  if (splits(';')) return ';';
  if (splits('|')) return '|';
  // In "1,5 2,5" the space separates, and in "1, 5, 2" the commas do.
  const bool commas_separate =
      splits(',') && std::ranges::none_of(body, [](std::string_view line) {
        return std::ranges::any_of(split_cells(line, ','), [](const std::string& cell) {
          return cell.find_first_of(" \t") != kNowhere;
        });
      });
  const bool quoted =
      std::ranges::any_of(body, [](std::string_view line) { return line.find('"') != kNowhere; });
  if (commas_separate && (!decimal_comma || quoted)) return ',';
  if (splits('\t')) {
    // Spaces among the tabs mean that a person lined the columns up.
    const auto has_space = [](std::string_view line) { return line.find(' ') != kNowhere; };
    const auto has_gap = [](std::string_view line) { return line.find("\t\t") != kNowhere; };
    if (std::ranges::none_of(body, has_space) || std::ranges::any_of(body, has_gap)) return '\t';
  }
  return ' ';
}

// A value, or something that stands where one should: "1.5kg", "N/A".
bool is_meant_as_value(const std::string& cell) {
  if (cell.empty()) return false;
  if (is_value(cell) || begins_with_error_value(cell)) return true;
  if (is_one_of(lower_case(cell), {"na", "n/a", "null", "none", "-", "?"})) return true;
  const size_t digit = cell.find_first_of("0123456789");
  return digit != kNowhere && cell.find_first_not_of("+-.,([$<>~") == digit;
}

// Whether a row above the numbers is words. A damaged row of numbers must not pass for that.
bool is_heading(const Cells& cells, size_t width) {
  const size_t filled = count_filled(cells);
  if (filled == 0) return true;
  const size_t meant = std::ranges::count_if(cells, is_meant_as_value);
  const size_t values = std::ranges::count_if(cells, is_value);
  if (filled != width) {
    return 2 * values <= filled && (meant < filled || (values == 0 && filled == 1));
  }

  return 2 * meant < filled && !is_meant_as_value(cells.front());
}

// Words, and a dash where a column has no unit.
bool is_row_of_units(const Cells& cells) {
  return std::ranges::count_if(cells, is_meant_as_value) == std::ranges::count(cells, "-");
}

// Whether the cells from `first` on read 0, 1, 2..., as pandas names columns.
bool counts_from_zero(const Cells& cells, size_t first) {
  for (size_t i = first; i < cells.size(); ++i) {
    if (cells[i] != std::to_string(i - first)) return false;
  }
  return cells.size() > first;
}

// pandas and R leave the header's first cell empty, above a column of row names.
bool announces_row_names(const Cells& header, size_t width) {
  return header.size() == width && header.front().empty() && count_filled(header) == width - 1 &&
         (counts_from_zero(header, 1) || std::ranges::none_of(header, is_meant_as_value));
}

void drop_first_columns(Grid& grid, size_t count) {
  for (Row& row : grid.rows) {
    const auto dropped = static_cast<ptrdiff_t>(std::min(count, row.cells.size()));
    row.cells.erase(row.cells.begin(), row.cells.begin() + dropped);
  }
  grid.first_column += count;
}

void drop_headings(Grid& grid) {
  std::vector<Row>& rows = grid.rows;
  const Cells& last = rows.back().cells;
  const size_t width = count_filled(last);
  bool row_names = false;
  auto first = rows.begin();
  for (; first != rows.end(); ++first) {
    const bool announces = announces_row_names(first->cells, last.size()) && &first->cells != &last;
    if (grid.has_header && is_row_of_units(first->cells)) continue;
    if (!announces && !is_heading(first->cells, width)) break;
    row_names = announces;
    grid.has_header = count_filled(first->cells) == width;
  }
  if (first == rows.end()) {
    fail("holds no row of numbers; line ", rows.back().line, " begins with ", quote(last.front()));
  }
  rows.erase(rows.begin(), first);
  if (row_names) drop_first_columns(grid, 1);
}

void drop_empty_margins(Grid& grid) {
  size_t left = kNowhere;
  size_t right = 0;
  for (const Row& row : grid.rows) {
    for (size_t i = 0; i < row.cells.size(); ++i) {
      if (row.cells[i].empty()) continue;
      left = std::min(left, i);
      right = std::max(right, i + 1);
    }
  }
  if (right == 0) fail("holds no numbers");
  for (Row& row : grid.rows) row.cells.resize(std::min(right, row.cells.size()));
  drop_first_columns(grid, left);
}

void check_rows(const Grid& grid) {
  const Row& first = grid.rows.front();
  bool others_are_fractions = grid.rows.size() > 1;
  for (const Row& row : grid.rows) {
    if (row.cells.size() != first.cells.size()) {
      fail("line ", row.line, ": has ", row.cells.size(), " cells, but line ", first.line, " has ",
           first.cells.size());
    }
    const auto is_whole = [](const std::string& cell) {
      return cell.find_first_not_of("-0123456789") == kNowhere;
    };
    if (&row != &first && std::ranges::any_of(row.cells, is_whole)) others_are_fractions = false;
  }
  if (!grid.has_header && grid.first_column == 1 && others_are_fractions &&
      counts_from_zero(first.cells, 0)) {
    fail("line ", first.line,
         ": may be the column numbers that pandas writes; remove the line, or if it is data, "
         "give its 0 a decimal place");
  }
}

}  // namespace

Grid find_grid(std::string_view file, bool decimal_comma) {
  // Only titles can hold letters, so a wrong guess at their encoding does no harm.
  const std::string text = plain_characters(decode_text(file, OtherEncoding::kAssumeLatin1));
  char declared_separator = 0;
  std::vector<Line> lines;
  size_t number = 0;
  for (std::string_view line : split_lines(text)) {
    ++number;
    line = without_comment(line);
    if (number == 1 && line.size() == 5 && line.starts_with("sep=")) {
      declared_separator = line.back();
    } else if (!is_decoration(line)) {
      lines.push_back({number, line});
    }
  }
  if (lines.empty()) fail("holds no numbers");

  Grid grid;
  grid.separator =
      declared_separator != 0 ? declared_separator : find_separator(lines, decimal_comma);
  for (const Line& line : lines) {
    grid.rows.push_back({line.number, split_cells(line.text, grid.separator)});
  }
  drop_headings(grid);
  drop_empty_margins(grid);
  check_rows(grid);
  return grid;
}

}  // namespace softlane::cli
