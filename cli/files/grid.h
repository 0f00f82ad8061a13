// Finds the cells of a matrix in a text file, among titles, headers, comments and empty rows.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace softlane::cli {

struct Row {
  size_t line;
  std::vector<std::string> cells;
};

struct Grid {
  std::vector<Row> rows;  // one or more, all of one width
  char separator = ' ';
  size_t first_column = 1;  // the file's column that the rows' first cells come from
  bool has_header = false;  // a row above names every column
};

// With `decimal_comma`, a comma between two digits separates cells only if the file quotes some.
Grid find_grid(std::string_view file, bool decimal_comma);

}  // namespace softlane::cli
