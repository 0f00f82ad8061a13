// NumPy's .npz format: a ZIP archive (PKWARE's APPNOTE) of .npy files, stored or deflated.
#pragma once

#include <string_view>

#include "cli/files/binary.h"

namespace softlane::cli {

bool is_zip(std::string_view file);

Array parse_npz(std::string_view file, const Choice& choice);

}  // namespace softlane::cli
