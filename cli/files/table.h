// Matrices as CSV or text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/files/array.h"

namespace softlane::cli {

// Choices made for the user that another reading of a file would make differently.
using Notes = std::vector<std::string>;

struct TableOptions {
  char decimal = 0;               // '.' or ','; by default, what the file shows
  bool column_is_vector = false;  // as numpy.savetxt writes a vector
};

// BOOL if the cells are true and false, I64 if all are whole numbers, and otherwise F64.
Array parse_table(std::string_view file, const TableOptions& options, Notes& notes);

// One line per row, with the digits that give the same floats back. An array with more than two
// axes comes as matrices, each under its index.
std::string format_table(const Array& array, char separator);

}  // namespace softlane::cli
