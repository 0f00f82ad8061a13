// The f32 product for decode: a head's elements across the lanes. It reads each format in place and
// converts in registers. A task is one panel, which may hold several KV heads' rows.
//
//   packed queries   [part][row][kPartElements]    tile: up to 4 rows by some keys by 8 chains
//   sums             [row][value_dim]              tile: up to 4 rows by some vectors of columns
//
// A head that is one chain has no use for lanes along it: its block of K is transposed instead.
#pragma once

#include "ops/attention/products/product.h"

SOFTLANE_BEGIN_ISA

// A block's rows as whole groups: those that can be read in place, and a copy of the rest.
class GroupedRows {
 public:
  // Each key's groups begin at rows[key] + offset.
  struct Piece {
    const std::byte* const* rows;
    int64_t offset;
    DType dtype;
    int64_t end;  // the column where they end
  };

  GroupedRows(int64_t width, Arena& arena) : copy(width, arena) {}

  Piece from(int64_t column, const KeyBlock& block, int head, KeyBits zeroed);

  FloatCopy copy;

 private:
  bool has_copied_rows_ = false;
  const std::byte* copied_rows_[kReadableKeys];
};

struct FewRows {
  using Scores = KeysInLanes;
  static constexpr int kMostPanels = 1;
  static constexpr int kMostRows = kMaxPanelRows;

  static int rows_to_take(int left) { return left; }

  class ByKeys {
   public:
    ByKeys(const Tensor& k, int task_rows, Arena& arena)
        : packed_(arena.take<float>(task_rows * round_up(k.shape[3], kPartElements))),
          work_(arena.take<float>(kLeastChainedDim * kBlockKeys)),
          keys_(k.shape[3], arena) {}

    void pack(const Rows& rows, const Tensor& q, float scale);
    void multiply(const Rows& rows, const KeyBlock& keys, KeyRange range, Scores scores,
                  Prefetcher& prefetcher);

   private:
    void multiply_in_chains(int first_row, int task_rows, const KeyBlock& keys, int head,
                            KeyRange range, Scores scores, Prefetcher& prefetcher);
    void multiply_transposed(int first_row, const KeyBlock& keys, int head, KeyRange range,
                             Scores scores, Prefetcher& prefetcher);

    float* packed_;
    float* work_;  // the chains of a few rows, or K transposed
    GroupedRows keys_;
  };

  class ByValues {
   public:
    ByValues(const Tensor& v, int task_rows, Arena& arena)
        : width_(round_up(v.shape[3], kGroupElements)),
          sums_(arena.take<float>(task_rows * width_)),
          values_(v.shape[3], arena) {}

    void clear(const Rows& /*rows*/) { summed_ = false; }
    void accumulate(const Rows& rows, Scores weights, const float* rescale, const KeyBlock& values,
                    KeyRange range, KeyBits zeroed, Prefetcher& prefetcher);
    [[nodiscard]] float& sum_at(const Rows& /*rows*/, int row, int64_t column) const {
      return sums_[row * width_ + column];
    }
    bool export_rows(const Rows& rows, const float* factors, float** starts, int64_t width) const;

   private:
    int64_t width_;
    float* sums_;
    bool summed_ = false;  // before the first block, the sums hold garbage
    GroupedRows values_;
  };
};

SOFTLANE_END_ISA
