// Block sizes and thresholds: a section for each operation, and a table for each family of CPUs.
// A section's initialisers are the generic values, and a family's table lists where it differs.
//
// Nothing here changes a result's bits. A constant that does, such as the length of a partial sum,
// stays with its operation. Attention's sections are in attention.h.
#pragma once

#include <cstdint>

#include "tuning/family.h"

namespace softlane::detail {

struct ThreadTuning {
  // Handing work to another thread takes some microseconds, so each needs several times that to do.
  double min_cycles_per_worker = 60'000;
  // Several times what waking a sleeping thread costs, and too short to take much from the host.
  int64_t spin_microseconds = 100;
  // The longest that a schedule works without asking whether it is interrupted.
  double cycles_between_polls = 20'000'000;
};

struct RowGridTuning {
  // With fewer rows than this, a tile is mostly overhead.
  int64_t few_rows = 8;
};

struct SoftmaxTuning {
  // On the high side, since a second core also brings a second L2 cache.
  double cycles_per_element = 2;
  // About so many, so that a tile's x and `out`, and the next tile's x, stay in L1 together.
  int64_t tile_elements = 2048;
  // So large an `out` has left the cache before anyone reads it.
  int64_t uncached_elements = int64_t{1} << 23;
  // Bypassing the cache ends in a wait for memory, which takes some work to pay for.
  int64_t least_bypassing_elements = 16384;
  // Enough for the workers to end together, yet each task is a long run of memory.
  int64_t tasks_per_worker = 4;
  // A long row's first and last passes are so quick that a call for each block would show.
  int64_t quick_pass_blocks = 8;
  // About the most that a task does without asking whether the call is interrupted.
  int64_t elements_between_polls = int64_t{1} << 22;
};

struct SoftmaxGradientTuning {
  double cycles_per_element = 0.6;
  int64_t tile_elements = 2048;
  int64_t task_elements = 16384;
  // Rows that lie side by side in memory are read a cache line's worth at a time.
  int64_t adjacent_rows = 16;
};

struct MergeTuning {
  double cycles_per_element = 0.4;
  int64_t tile_elements = 2048;
};

struct LinearAttentionTuning {
  // The height of a register tile that is two vectors wide, or 16 floats if that is more.
  int tile_rows = 2;
  // A head's queries are shared among workers only in parts of at least so many.
  int64_t fewest_queries_per_part = 256;
};

struct MatmulTuning {
  // The register tile. Its sums fill three quarters of the registers, or half without FMA.
  int tile_rows = 2;
  int tile_panels = 1;
  // A depth block of so many rows takes under half of a 512 KiB L2.
  int64_t block_rows = 192;
  // Blocks are halved for more workers, down to so many rows.
  int64_t fewest_block_rows = 24;
  int64_t tasks_per_worker = 4;
  // These bound the scratch memory: a row of bias, or rows of staged sums.
  int64_t block_columns = 4096;
  int64_t staged_sums = 65536;
  // The products in one block. A call can be interrupted only between blocks.
  int64_t block_products = int64_t{1} << 32;
  // How many columns of b are brought into panels at a time, when it is not packed as f32 already.
  int64_t strip_columns = 64;
  // Up to here, bringing b into panels costs more than it saves.
  int64_t sweep_rows = 32;
  // sweep_columns keeps a copy of all of a, which should stay near.
  int64_t sweep_elements = 131072;
  // How far ahead b is prefetched: along its panels, across its rows, and down its columns.
  int64_t panel_lead_bytes = 768;
  int64_t row_lead = 12;
  int64_t column_lead = 128;
};

struct PositionTuning {
  // A run's angles stay in L1 while the heads pass by.
  int64_t run_elements = 4096;
  double rope_cycles_per_element = 0.5;
  double sinusoid_cycles_per_element = 1;
};

struct Tuning {
  ThreadTuning threads;
  RowGridTuning row_grid;
  SoftmaxTuning softmax;
  SoftmaxGradientTuning softmax_gradients;
  MergeTuning merge;
  LinearAttentionTuning linear_attention;
  MatmulTuning matmul;
  PositionTuning position;
};

inline constexpr PerFamily<Tuning> kTuning{
    .generic = {},
    .avx2 = {.linear_attention = {.tile_rows = 6}, .matmul = {.tile_rows = 6}},
    .avx512 = {.linear_attention = {.tile_rows = 8}, .matmul = {.tile_rows = 12, .tile_panels = 2}},
    .neon = {.linear_attention = {.tile_rows = 4}, .matmul = {.tile_rows = 5}},
};

}  // namespace softlane::detail
