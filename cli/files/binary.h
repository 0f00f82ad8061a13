// What the binary formats share: bounded reads, and raw elements turned into an Array.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/files/array.h"

namespace softlane::cli {

// `size` bytes at `offset`. If they are not all there, fails with a message that names `what`.
std::string_view bytes_at(std::string_view bytes, uint64_t offset, uint64_t size, const char* what);

// The little-endian number in up to 8 bytes.
uint64_t little_endian(std::string_view bytes);

enum class ElementKind { kFloat, kBfloat, kSigned, kUnsigned, kBool };

struct RawLayout {
  ElementKind kind = ElementKind::kFloat;
  int element_bytes = 4;
  Shape shape;
  bool big_endian = false;
  bool column_major = false;
};

// Floats and bools keep their type, and integers become I64. Allocates nothing unless `data` has
// just the size that `layout` needs.
Array decode_elements(std::string_view data, const RawLayout& layout);

// Which array to take from a file that holds several.
struct Choice {
  std::string name;
  bool required = false;  // if not, a file's only array will do, whatever its name
};

// The place of the chosen array in `names`.
size_t choose(const std::vector<std::string>& names, const Choice& choice);

}  // namespace softlane::cli
