// Reads the files that the user names. A failure's message begins with the file's name.
#pragma once

#include <string>
#include <string_view>

#include "cli/files/array.h"
#include "cli/files/binary.h"
#include "cli/files/table.h"
#include "cli/files/tokens.h"

namespace softlane::cli {

// In lower case, with its dot.
std::string extension_of(const std::string& path);

// The contents say which format a file has. `extension` only helps to word a failure.
Array parse_array(std::string_view file, std::string_view extension, const Choice& choice,
                  const TableOptions& table, Notes& notes);

// `source` is a path, "-" for the standard input, or PATH:NAME for one array of an archive, which
// then takes the place of `choice`.
Array read_array(const std::string& source, const Choice& choice, const TableOptions& table,
                 Notes& notes);

Tokens read_tokens(const std::string& path, size_t count);

}  // namespace softlane::cli
