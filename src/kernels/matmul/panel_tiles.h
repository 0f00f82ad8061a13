// The matrix product's register tiles: some rows of a by some panels of b, over one depth block.
#pragma once

#include <array>
#include <utility>

#include "kernels/matmul/matmul.h"
#include "kernels/simd/tile.h"

SOFTLANE_BEGIN_ISA

inline constexpr int kPanelVectors = kPanelColumns / kLanes;
// The largest tile. Its sums fill three quarters of the registers, or half where there is no FMA.
inline constexpr int kTileRows = kLanes == 16 ? 12 : kLanes == 8 || kRegisters == 32 ? 6 : 2;
inline constexpr int kTilePanels = kLanes == 16 ? 2 : 1;
// Up to here b is read only once, so memory sets the pace.
inline constexpr int kStreamRows = std::min(kTileRows, 6);

// Few rows take more panels at once, so that enough chains are under way to hide FMA's latency.
constexpr int stream_panels(int rows) {
  const int wanted = 8 / (rows * kPanelVectors);
  return wanted >= 4 ? 4 : std::max(wanted, rows == 3 && kLanes == 8 ? 2 : kTilePanels);
}

struct TileArgs {
  const float* a;  // rows kCopyRowStride apart
  const void* b;   // panels, one after another
  int64_t depth;
  const float* from;  // what the chains are added to: the bias, or the sums so far
  int64_t from_row;
  float* to;
  int64_t to_row;
  // A share of the panels that come next, to fetch meanwhile: where, and bytes per four steps.
  const char* ahead;
  int64_t ahead_step;
};

template <class T, int rows, int panels, bool streams>
void multiply_tile(const TileArgs& args) {
  constexpr int kVectors = panels * kPanelVectors;
  const int64_t panel_stride = args.depth * kPanelColumns;
  const float* a = args.a;
  const T* b = static_cast<const T*>(args.b);
  const char* ahead = args.ahead;

  Tile<rows, kVectors> tile;
  tile.clear();
  const auto step = [&]() SOFTLANE_LAMBDA {
    Vec loaded[kVectors];
    SOFTLANE_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      const T* panel = b + v / kPanelVectors * panel_stride;
      loaded[v] = load(panel + v % kPanelVectors * kLanes);
    }
    tile.add_outer_product(a, kCopyRowStride, loaded);
    a += 1;
    b += kPanelColumns;
  };

  SOFTLANE_UNROLLED
  for (int row = 0; row < rows; ++row) {
    SOFTLANE_UNROLLED
    for (int p = 0; p < panels; ++p) {
      __builtin_prefetch(args.to + row * args.to_row + (p + 1) * kPanelColumns - 1, 1);
    }
  }
  for (int64_t quads = args.depth / 4; quads > 0; --quads) {
    constexpr int kLines = streams ? panels * static_cast<int>(sizeof(T)) : panels;
    SOFTLANE_UNROLLED
    for (int line = 0; line < kLines; ++line) __builtin_prefetch(ahead + 64 * line, 0, 2);
    ahead += args.ahead_step;
    step();
    step();
    step();
    step();
  }
  for (int64_t rest = args.depth % 4; rest > 0; --rest) step();

  const float* from = args.from;
  float* to = args.to;
  const int64_t from_row = args.from_row;
  const int64_t to_row = args.to_row;
  tile.for_each([&](Vec& sum, int row, int v) SOFTLANE_LAMBDA {
    sum = hn::Add(sum, load(from + row * from_row + v * kLanes));
  });
  tile.for_each([&](Vec& sum, int row, int v)
                    SOFTLANE_LAMBDA { store(sum, to + row * to_row + v * kLanes); });
}

// The tiles for one count of rows: the widest, and one of a single panel for what is left over.
struct TileChoice {
  void (*wide)(const TileArgs&);
  void (*narrow)(const TileArgs&);
  int panels;
};

template <class T, int... index>
constexpr auto stream_tiles(std::integer_sequence<int, index...> /*rows less one*/) {
  return std::array{TileChoice{multiply_tile<T, index + 1, stream_panels(index + 1), true>,
                               multiply_tile<T, index + 1, 1, true>, stream_panels(index + 1)}...};
}

template <int... index>
constexpr auto block_tiles(std::integer_sequence<int, index...> /*rows less one*/) {
  return std::array{TileChoice{multiply_tile<float, index + 1, kTilePanels, false>,
                               multiply_tile<float, index + 1, 1, false>, kTilePanels}...};
}

// Both are indexed by the count of rows less one.
template <class T>
inline constexpr auto kStreamTiles =
    stream_tiles<T>(std::make_integer_sequence<int, kStreamRows>());
inline constexpr auto kBlockTiles = block_tiles(std::make_integer_sequence<int, kTileRows>());

SOFTLANE_END_ISA
