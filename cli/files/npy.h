// NumPy's .npy format, versions 1 to 3 (numpy.lib.format).
#pragma once

#include <string>
#include <string_view>

#include "cli/files/array.h"

namespace softlane::cli {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

Array parse_npy(std::string_view file);

// What comes before the elements of an F32 array in its file.
std::string npy_header(const Shape& shape);

}  // namespace softlane::cli
