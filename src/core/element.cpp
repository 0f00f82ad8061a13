#include "core/element.h"

#include "core/block_layout.h"
#include "core/short_float.h"

namespace softlane::detail {
namespace {

template <class T>
T& element(const Tensor& tensor, int64_t offset) {
  return static_cast<T*>(tensor.data)[offset];
}

double load_from_blocks(const Tensor& row, int64_t index) {
  const reference::BlockLayout layout = reference::block_layout(row.dtype);
  const uint8_t* block = &element<uint8_t>(row, row_bytes(row.dtype, index));
  const auto half_at = [&](int at) { return kF16.decode(block[at] | block[at + 1] << 8); };
  const int64_t i = index % kBlockElements;
  const uint8_t* codes = block + layout.codes_at();
  int code = layout.code_bits == 8 ? codes[i] : codes[i % 16] >> (i / 16 * 4) & 15;
  if (layout.code_bits == 5) code |= (block[layout.fifth_bits_at() + i / 8] >> i % 8 & 1) << 4;
  const double scaled = half_at(0) * reference::level_of(row.dtype, code);
  // ggml defines an element as a float. Only this sum can be inexact as one.
  return layout.has_minimum ? static_cast<float>(scaled + half_at(2)) : scaled;
}

}  // namespace

double load_element(const Tensor& tensor, int64_t offset) {
  if (is_block_type(tensor.dtype)) return load_from_blocks(tensor, offset);
  switch (tensor.dtype) {
    case SOFTLANE_F32:
      return element<float>(tensor, offset);
    case SOFTLANE_F64:
      return element<double>(tensor, offset);
    case SOFTLANE_F16:
      return kF16.decode(element<uint16_t>(tensor, offset));
    case SOFTLANE_BF16:
      return kBF16.decode(element<uint16_t>(tensor, offset));
    case SOFTLANE_F8_E4M3:
      return kE4M3.decode(element<uint8_t>(tensor, offset));
    case SOFTLANE_F8_E5M2:
      return kE5M2.decode(element<uint8_t>(tensor, offset));
    case SOFTLANE_I8:
      return element<int8_t>(tensor, offset);
    case SOFTLANE_BOOL:
      return element<uint8_t>(tensor, offset) != 0 ? 1 : 0;
    default:
      return static_cast<double>(load_index(tensor, offset));
  }
}

void store_element(const Tensor& tensor, int64_t offset, double value) {
  if (tensor.dtype == SOFTLANE_F32) {
    element<float>(tensor, offset) = static_cast<float>(value);
  } else if (tensor.dtype == SOFTLANE_F64) {
    element<double>(tensor, offset) = value;
  } else if (element_size(tensor.dtype) == 1) {
    element<uint8_t>(tensor, offset) =
        (tensor.dtype == SOFTLANE_F8_E4M3 ? kE4M3 : kE5M2).encode(value);
  } else {
    element<uint16_t>(tensor, offset) = (tensor.dtype == SOFTLANE_F16 ? kF16 : kBF16).encode(value);
  }
}

}  // namespace softlane::detail
