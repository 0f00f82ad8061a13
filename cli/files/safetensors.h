// The safetensors format: the length of a JSON header, the header, then the tensors' bytes.
#pragma once

#include <string_view>

#include "cli/files/binary.h"

namespace softlane::cli {

// The format has no magic number, but no text begins as it does.
bool looks_like_safetensors(std::string_view file);

Array parse_safetensors(std::string_view file, const Choice& choice);

}  // namespace softlane::cli
