// The block types are defined by ggml's f32 arithmetic, step for step, so this is in f32 too.
#include "ops/quantize/reference.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/block_layout.h"
#include "core/element.h"
#include "core/short_float.h"

namespace softlane::detail::reference {
namespace {

using Block = std::array<float, kBlockElements>;

struct Coded {
  float scale = 0;
  float minimum = 0;
  std::array<int, kBlockElements> codes{};
};

// A scale too small to invert is 0 once it is stored.
float inverse(float scale) { return std::isfinite(1 / scale) ? 1 / scale : 0; }

// The first of the elements that are furthest from 0.
float extreme(const Block& x) {
  float furthest = 0;
  for (const float value : x) furthest = std::abs(value) > std::abs(furthest) ? value : furthest;
  return furthest;
}

Coded code_bytes(const Block& x) {
  Coded coded{.scale = std::abs(extreme(x)) / 127};
  std::ranges::transform(x, coded.codes.begin(), [&](float value) {
    return static_cast<int>(std::round(value * inverse(coded.scale)));
  });
  return coded;
}

Coded code_evenly(const Block& x, const BlockLayout& layout) {
  const int top = (1 << layout.code_bits) - 1;
  const float middle = layout.has_minimum ? 0 : static_cast<float>(top + 1) / 2;
  Coded coded;
  if (layout.has_minimum) {
    coded.minimum = *std::ranges::min_element(x);
    coded.scale = (*std::ranges::max_element(x) - coded.minimum) / static_cast<float>(top);
  } else {
    coded.scale = extreme(x) / -middle;
  }
  std::ranges::transform(x, coded.codes.begin(), [&](float value) {
    const float steps = (value - coded.minimum) * inverse(coded.scale);
    return std::min(top, static_cast<int>(steps + (middle + 0.5F)));
  });
  return coded;
}

// The extreme takes the lowest level, and each element the nearest. The scale is then fitted to
// those levels by least squares, with each element weighted by its square.
Coded code_non_linearly(const Block& x) {
  Coded coded;
  if (std::abs(extreme(x)) < 1e-15F) {
    coded.codes.fill(8);
    return coded;
  }
  const float per_level = 1 / (extreme(x) / kNonLinearLevels[0]);
  float with_x = 0;
  float with_level = 0;
  for (int i = 0; i < kBlockElements; ++i) {
    int& code = coded.codes[i];
    const auto level = [&](int next) { return static_cast<float>(kNonLinearLevels[code + next]); };
    while (code < 15 && per_level * x[i] >= (level(0) + level(1)) / 2) ++code;
    with_x += x[i] * x[i] * level(0) * x[i];
    with_level += x[i] * x[i] * level(0) * level(0);
  }
  coded.scale = with_x / with_level;
  return coded;
}

Coded code_block(const Block& x, DType dtype) {
  if (!std::ranges::all_of(x, [](float value) { return std::isfinite(value); })) {
    return {.scale = NAN};
  }
  if (dtype == SOFTLANE_Q8_0) return code_bytes(x);
  return dtype == SOFTLANE_IQ4_NL ? code_non_linearly(x) : code_evenly(x, block_layout(dtype));
}

void write_block(const Coded& coded, DType dtype, uint8_t* block) {
  const BlockLayout layout = block_layout(dtype);
  std::fill_n(block, row_bytes(dtype, kBlockElements), 0);
  const auto put_half = [&](float value, int at) {
    block[at] = kF16.encode(value) & 0xFF;
    block[at + 1] = kF16.encode(value) >> 8;
  };
  put_half(coded.scale, 0);
  if (layout.has_minimum) put_half(coded.minimum, 2);
  for (int i = 0; i < kBlockElements; ++i) {
    const int code = coded.codes[i];
    if (layout.code_bits == 8) {
      block[layout.codes_at() + i] = code & 0xFF;
      continue;
    }
    block[layout.codes_at() + i % 16] |= (code & 15) << (i / 16 * 4);
    if (layout.code_bits == 5) block[layout.fifth_bits_at() + i / 8] |= (code >> 4) << i % 8;
  }
}

double element_of(const RowView& view, int64_t row, int64_t column) {
  return load_element({view.from(row).data, view.dtype}, column * view.column_stride);
}

bool fits(const RowView& from, int64_t rows, int64_t width, double limit) {
  for (int64_t i = 0; i < rows * width; ++i) {
    const double size = std::abs(element_of(from, i / width, i % width));
    if (std::isfinite(size) && size >= limit) return false;
  }
  return true;
}

void convert_row(const RowView& from, const RowView& to, int64_t width) {
  if (!is_block_type(to.dtype)) {
    for (int64_t i = 0; i < width; ++i) {
      store_element({to.data, to.dtype}, i * to.column_stride, element_of(from, 0, i));
    }
  } else if (from.dtype == to.dtype) {
    std::copy_n(from.data, row_bytes(to.dtype, width), to.data);
  } else {
    for (int64_t first = 0; first < width; first += kBlockElements) {
      Block x;
      for (int i = 0; i < kBlockElements; ++i) {
        x[i] = static_cast<float>(element_of(from, 0, first + i));
      }
      write_block(code_block(x, to.dtype), to.dtype,
                  reinterpret_cast<uint8_t*>(to.data) + row_bytes(to.dtype, first));
    }
  }
}

void convert(const RowView& from, const RowView& to, int64_t rows, int64_t width) {
  for (int64_t row = 0; row < rows; ++row) convert_row(from.from(row), to.from(row), width);
}

}  // namespace

const QuantizeKernels kQuantizeKernels{fits, convert};

}  // namespace softlane::detail::reference
