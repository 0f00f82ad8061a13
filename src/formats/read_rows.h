// Reads rows of any format. Code that comes through here is compiled once, not for each format.
#pragma once

#include "formats/format.h"

SOFTLANE_BEGIN_ISA

// `count` rows of `width` elements. Row i begins at starts[i] + offset.
struct ScatteredRows {
  const std::byte* const* starts;
  int64_t offset;
  int64_t count;
  int64_t width;
  DType dtype;
  int64_t stride;  // from element to element; 1 for a block type
};

// Writes each row's values to to[i * to_stride + column], and zeros up to a whole group.
void read_rows(const ScatteredRows& rows, float* to, int64_t to_stride);

// Whether the rows hold no NaN and no infinity. `stride` is 1, and `width` at least kLanes.
bool are_finite(const ScatteredRows& rows);

SOFTLANE_END_ISA
