// The kernels of the position encodings. A token's angles are made once, and serve all its heads.
#pragma once

#include <cstdint>

#include "core/row_view.h"

namespace softlane::detail {

// Arrays with an element for each pair are padded to a multiple of this.
inline constexpr int64_t kPairPadding = 16;

// A line of each for each token, `stride` apart.
struct Angles {
  float* cos;
  float* sin;
  int64_t stride;

  [[nodiscard]] Angles of(int64_t token) const {
    return {cos + token * stride, sin + token * stride, stride};
  }
};

// Some tokens of one head.
struct RopeTile {
  RowView x;
  RowView out;
  int64_t tokens;
  int64_t dim;
  int64_t pairs;
  bool interleaved;
};

struct PositionKernels {
  // One token's angles, from each pair's quarter turns per position, or from rows of the tables.
  void (*make_angles)(const double* rates, int64_t position, const Angles&);
  void (*read_angles)(const RowView& cos, const RowView& sin, int64_t pairs, const Angles&);
  // `spare` holds the tile.
  void (*rotate)(const RopeTile&, const Angles&, float* spare);
  // One row of the sinusoidal table. `spare` holds two lines of angles.
  void (*write_sinusoid)(const Angles&, const RowView& out, int64_t dim, float* spare);
};

}  // namespace softlane::detail
