#include "cli/files/table.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "cli/files/failure.h"
#include "cli/files/grid.h"
#include "cli/files/number.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

constexpr const char* kSayWhich = "; say which with --decimal point or --decimal comma";

// Calls visit(cell), with the cell's place before the message of any failure.
template <class Visit>
void for_each_cell(const Grid& grid, const Visit& visit) {
  for (const Row& row : grid.rows) {
    for (size_t i = 0; i < row.cells.size(); ++i) {
      try {
        visit(row.cells[i]);
      } catch (const Failure& failure) {
        fail("line ", row.line, ", column ", grid.first_column + i, ": ", failure.what());
      }
    }
  }
}

bool contains(const std::string& cell, char c) { return cell.find(c) != std::string::npos; }

// The mark that the first telling cell uses. "1,234" tells nothing: it is a number either way.
char find_decimal_mark(const Grid& grid) {
  char mark = 0;
  bool groups_thousands = false;
  for_each_cell(grid, [&](const std::string& cell) {
    const bool with_point = parse_number(cell, '.').has_value();
    if (with_point == parse_number(cell, ',').has_value()) return;
    if (mark == 0) mark = with_point ? '.' : ',';
    groups_thousands |= contains(cell, with_point ? ',' : '.');
  });
  if (groups_thousands) return mark;

  if (mark == 0) {
    // Spreadsheets separate with semicolons just where the comma is the decimal mark.
    bool has_comma = false;
    for_each_cell(grid, [&](const std::string& cell) { has_comma |= contains(cell, ','); });
    mark = has_comma && grid.separator == ';' ? ',' : '.';
  }
  for_each_cell(grid, [&](const std::string& cell) {
    if (contains(cell, mark == '.' ? ',' : '.') && parse_number(cell, mark)) {
      fail(quote(cell), " may have decimals or thousands", kSayWhich);
    }
  });
  return mark;
}

// "0,05" and "1,5" may be one number each, and not two.
void check_split_commas(const Grid& grid, Notes& notes) {
  bool all_whole = true;
  for_each_cell(grid, [&](const std::string& cell) {
    if (cell.size() > 1 && cell[0] == '0' && cell[1] >= '0' && cell[1] <= '9') {
      fail(quote(cell), " has a leading zero, so the comma before it may be inside a number",
           kSayWhich);
    }
    all_whole &= cell.find_first_not_of("-0123456789") == std::string::npos;
  });
  if (!all_whole || grid.has_header || grid.rows.front().cells.size() != 2) return;
  const auto is_signed = [](const Row& row) { return row.cells[1].starts_with('-'); };
  const auto is_bit = [](const Row& row) { return is_one_of(row.cells[1], {"0", "1"}); };
  if (std::ranges::none_of(grid.rows, is_signed) && !std::ranges::all_of(grid.rows, is_bit)) {
    notes.emplace_back("read as two columns; for one with decimal commas, pass --decimal comma");
  }
}

}  // namespace

Array parse_table(std::string_view file, const TableOptions& options, Notes& notes) {
  const Grid grid = find_grid(file, options.decimal == ',');
  if (options.decimal == 0 && grid.separator == ',') check_split_commas(grid, notes);
  const char decimal = options.decimal != 0 ? options.decimal : find_decimal_mark(grid);

  const bool truths = parse_truth(grid.rows.front().cells.front()).has_value();
  std::vector<double> values;
  for_each_cell(grid, [&](const std::string& cell) {
    if (cell.empty()) fail("is empty");
    if (truths) {
      const std::optional<bool> truth = parse_truth(cell);
      if (!truth) fail(quote(cell), " is not true or false, as the first cell is");
      values.push_back(*truth ? 1 : 0);
    } else if (const std::optional<double> number = parse_number(cell, decimal)) {
      values.push_back(*number);
    } else if (parse_number(cell, decimal == '.' ? ',' : '.')) {
      fail(quote(cell), " does not fit the file's decimal mark, '", decimal, "'");
    } else {
      fail(quote(cell), " is not a number");
    }
  });

  Shape shape{std::ssize(grid.rows), std::ssize(grid.rows.front().cells)};
  if (options.column_is_vector && shape[1] == 1) shape.pop_back();
  const auto is_whole = [](double x) { return std::abs(x) < 0x1p53 && x == std::trunc(x); };
  if (truths) return {shape, values, SOFTLANE_BOOL};
  return {shape, values, std::ranges::all_of(values, is_whole) ? SOFTLANE_I64 : SOFTLANE_F64};
}

std::string format_table(const Array& array, char separator) {
  const int64_t width = array.from_end(0);
  std::string text;
  for (int64_t i = 0; i < array.size(); ++i) {
    if (array.rank() > 2 && i % (width * array.from_end(1)) == 0) {
      Shape index = coordinates(i, array.shape());
      index.resize(index.size() - 2);
      text += join(i > 0 ? "\n" : "", "# ", to_text(index), '\n');
    }
    std::array<char, 32> digits{};
    const auto value = static_cast<float>(array[i]);
    std::to_chars(digits.data(), &digits.back(), value);
    const std::string_view number = std::isnan(value) ? "nan" : digits.data();
    text.append(number);
    // A first row of plain 0, 1, 2 would look like a header.
    if (number.find_first_of(".en") == std::string_view::npos) text.append(".0");
    text.push_back((i + 1) % width == 0 ? '\n' : separator);
  }
  return text;
}

}  // namespace softlane::cli
