#include "cli/files/binary.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "cli/files/failure.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

static_assert(std::endian::native == std::endian::little);

softlane_dtype dtype_for(const RawLayout& layout) {
  switch (layout.kind) {
    case ElementKind::kFloat:
      if (layout.element_bytes == 2) return SOFTLANE_F16;
      return layout.element_bytes == 4 ? SOFTLANE_F32 : SOFTLANE_F64;
    case ElementKind::kBfloat:
      return SOFTLANE_BF16;
    case ElementKind::kBool:
      return SOFTLANE_BOOL;
    default:
      return SOFTLANE_I64;
  }
}

int64_t column_major_index(int64_t index, const Shape& shape) {
  int64_t result = 0;
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) {
    result = result * shape[axis] + index % shape[axis];
  }
  return result;
}

}  // namespace

std::string_view bytes_at(std::string_view bytes, uint64_t offset, uint64_t size,
                          const char* what) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    fail("is cut short or damaged: ", what, " needs ", size, " bytes from byte ", offset,
         ", but there are only ", bytes.size());
  }
  return bytes.substr(offset, size);
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

Array decode_elements(std::string_view data, const RawLayout& layout) {
  const int size = layout.element_bytes;
  const uint64_t needed = element_count(layout.shape) * size;
  if (needed != data.size()) {
    fail(needed > data.size() ? "is cut short: " : "", "the header's shape ", to_text(layout.shape),
         " needs ", needed, " bytes of data, but there are ", data.size());
  }

  Array array(layout.shape, dtype_for(layout));
  const size_t stored_size = softlane_dtype_size(array.dtype());
  if (array.dtype() != SOFTLANE_I64 && !layout.big_endian && !layout.column_major) {
    std::ranges::copy(data, array.data());
    return array;
  }
  for (int64_t i = 0; i < array.size(); ++i) {
    const int64_t from = layout.column_major ? column_major_index(i, layout.shape) : i;
    std::array<char, 8> element{};
    std::copy_n(&data[from * size], size, element.begin());
    if (layout.big_endian) std::reverse(element.begin(), element.begin() + size);
    const bool top_bit = (element[size - 1] & 0x80) != 0;
    if (top_bit && layout.kind == ElementKind::kSigned) {
      std::fill(element.begin() + size, element.end(), '\xFF');
    } else if (top_bit && layout.kind == ElementKind::kUnsigned && size == 8) {
      fail("element ", to_text(coordinates(i, layout.shape)), " is too large for an int64");
    }
    std::copy_n(element.begin(), stored_size, array.data() + i * stored_size);
  }
  return array;
}

size_t choose(const std::vector<std::string>& names, const Choice& choice) {
  const auto found = std::ranges::find(names, choice.name);
  if (found != names.end()) return found - names.begin();
  if (names.empty()) fail("holds no arrays");
  if (names.size() == 1 && !choice.required) return 0;

  constexpr size_t kMostListed = 8;
  std::string list;
  for (size_t i = 0; i < std::min(names.size(), kMostListed); ++i) {
    list += (i > 0 ? ", " : "") + quote(names[i]);
  }
  if (names.size() > kMostListed) list += join(" and ", names.size() - kMostListed, " more");
  fail("has no array named ", quote(choice.name), "; it holds ", list, ". Choose with FILE:NAME");
}

}  // namespace softlane::cli
