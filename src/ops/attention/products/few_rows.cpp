#include "ops/attention/products/few_rows.h"

#include "ops/attention/products/few_rows_tiles.h"
#include "simd/eights.h"

SOFTLANE_BEGIN_ISA
namespace {

static_assert(kMostTileRows * ChainJob::kRowFloats <= kLeastChainedDim * kBlockKeys);
static_assert(kLeastChainedDim <= kBlockKeys, "a narrow query takes the place of a row of weights");

// Calls visit(first, count) for tiles of nearly equal height.
template <class Visit>
HWY_INLINE void for_each_tile(int rows, const Visit& visit) {
  int first = 0;
  for (int tiles = (rows + kMostTileRows - 1) / kMostTileRows; tiles > 0; --tiles) {
    const int count = tiles == 1 ? rows - first : (rows - first) / tiles;
    visit(first, count);
    first += count;
  }
}

}  // namespace

GroupedRows::Piece GroupedRows::from(int64_t column, const KeyBlock& block, int head,
                                     KeyBits zeroed) {
  const DType dtype = block.store.dtype;
  const bool in_place = is_read_in_place(dtype) && block.store.strides[3] == 1 && zeroed == 0;
  const int64_t end = in_place ? block.width() & -kGroupElements : 0;
  if (column < end)
    return {block.rows, block.head_offset(head) + row_bytes(dtype, column), dtype, end};

  copy.fill(block, head, zeroed, end);
  if (!std::exchange(has_copied_rows_, true)) {
    for (int key = 0; key < kReadableKeys; ++key)
      copied_rows_[key] = reinterpret_cast<const std::byte*>(copy.row(key));
  }
  return {copied_rows_, row_bytes(SOFTLANE_F32, column), SOFTLANE_F32,
          round_up(block.width(), kGroupElements)};
}

void FewRows::ByKeys::pack(const Rows& rows, const Tensor& q, float scale) {
  const std::byte* starts[kMaxPanelRows];
  rows.locate(q, starts);
  const int64_t dim = q.shape[3];
  const int64_t stride = dim < kLeastChainedDim ? kBlockKeys : kPartElements;
  float* to = packed_;
  for (int64_t first = 0; first < dim; first += kPartElements) {
    const int64_t count = std::min<int64_t>(kPartElements, dim - first);
    const int64_t skipped = first * q.strides[3] * element_size(q.dtype);
    for (int row = 0; row < rows.count(); ++row, to += stride) {
      const auto* from = reinterpret_cast<const float*>(starts[row] + skipped);
      if (q.dtype != SOFTLANE_F32 || q.strides[3] != 1 || count % kGroupElements != 0) {
        std::fill(to + (count & -kGroupElements), to + round_up(count, kGroupElements), 0.0F);
        read_floats(from, q.dtype, q.strides[3], to, count);
        from = to;
      }
      for (int i = 0; i < count; i += kLanes) store(hn::Mul(load(from + i), splat(scale)), to + i);
    }
  }
}

void FewRows::ByKeys::multiply(const Rows& rows, const KeyBlock& keys, KeyRange range,
                               Scores scores, Prefetcher& prefetcher) {
  assert(range.begin >= keys.range.begin && range.end <= keys.range.end);
  const int count = rows.per_kv_head();
  for (int head = 0; head < keys.heads; ++head) {
    const Scores own = scores.part(head * count, count);
    if (keys.width() >= kLeastChainedDim) {
      multiply_in_chains(head * count, rows.count(), keys, head, range, own, prefetcher);
    } else {
      multiply_transposed(head * count, keys, head, range, own, prefetcher);
    }
  }
}

void FewRows::ByKeys::multiply_in_chains(int first_row, int task_rows, const KeyBlock& keys,
                                         int head, KeyRange range, Scores scores,
                                         Prefetcher& prefetcher) {
  float* const chains = work_;
  const KeyRange vectors = range.aligned(kLanes);
  for (int64_t part = 0; part < keys.width(); part += kPartElements) {
    const int64_t part_end = std::min(part + kPartElements, keys.width());
    for_each_tile(scores.rows, [&](int first, int count) SOFTLANE_LAMBDA {
      const float* queries = packed_ + part * task_rows + (first_row + first) * kPartElements;
      for (int64_t column = part; column < part_end;) {
        const GroupedRows::Piece piece = keys_.from(column, keys, head, 0);
        const int64_t groups = ceil_div(std::min(piece.end, part_end) - column, kGroupElements);
        add_chains({queries + (column - part), piece.rows, piece.offset, groups, range, chains,
                    column > part},
                   piece.dtype, count, prefetcher);
        column += groups * kGroupElements;
      }
      for (int row = 0; row < count; ++row) {
        const float* from = chains + row * ChainJob::kRowFloats;
        float* to = scores.at(first + row, 0);
        for (int key = vectors.begin; key < vectors.end; key += kLanes) {
          const Vec sums = sum_eights(from + key * kChains);
          store(part == 0 ? sums : hn::Add(load(to + key), sums), to + key);
        }
      }
    });
  }
}

// Each column of K is then a "value", and each query a row of "weights".
void FewRows::ByKeys::multiply_transposed(int first_row, const KeyBlock& keys, int head,
                                          KeyRange range, Scores scores, Prefetcher& prefetcher) {
  const FloatCopy& copy = keys_.copy;
  keys_.copy.fill(keys, head);
  float* const transposed = work_;
  for (int key = range.begin & -kLanes; key < range.end; key += kLanes) {
    const float* rows = copy.row(key);
    const int64_t stride = copy.stride();
    for (int64_t i = 0, width = keys.width(); i < width; i += 4) {
      Vec columns[4];
      load_columns([&](int lane) { return rows + lane * stride + i; }, columns);
      for (int c = 0; c < 4; ++c) store(columns[c], transposed + (i + c) * kBlockKeys + key);
    }
  }
  const std::byte* columns[kLeastChainedDim];
  for (int i = 0; i < keys.width(); ++i)
    columns[i] = reinterpret_cast<const std::byte*>(transposed + i * kBlockKeys);
  const KeyRange groups = range.aligned(kGroupElements);
  for_each_tile(scores.rows, [&](int first, int count) SOFTLANE_LAMBDA {
    add_weighted({packed_ + (first_row + first) * kBlockKeys, columns,
                  row_bytes(SOFTLANE_F32, groups.begin), groups.count() / kGroupElements,
                  keys.width(), scores.at(first, groups.begin), kBlockKeys, nullptr},
                 SOFTLANE_F32, count, prefetcher);
  });
}

void FewRows::ByValues::accumulate(const Rows& rows, Scores weights, const float* rescale,
                                   const KeyBlock& values, KeyRange range, KeyBits zeroed,
                                   Prefetcher& prefetcher) {
  assert(range.begin >= values.range.begin && range.end <= values.range.end);
  const bool add = std::exchange(summed_, true);
  for (int head = 0; head < values.heads; ++head) {
    for (int64_t column = 0; column < width_;) {
      const GroupedRows::Piece piece = values_.from(column, values, head, zeroed);
      // A part of a wide head stays in L1 for all the tiles.
      const int64_t columns = std::min<int64_t>(piece.end - column, kPartElements);
      for_each_tile(rows.per_kv_head(), [&](int first, int count) SOFTLANE_LAMBDA {
        const int row = head * rows.per_kv_head() + first;
        add_weighted({weights.at(row, range.begin), piece.rows + range.begin, piece.offset,
                      columns / kGroupElements, range.count(), &sum_at(rows, row, column), width_,
                      add ? rescale + row : nullptr},
                     piece.dtype, count, prefetcher);
      });
      column += columns;
    }
  }
}

bool FewRows::ByValues::export_rows(const Rows& rows, const float* factors, float** starts,
                                    int64_t width) const {
  assert(width <= width_);
  if (!summed_) std::fill_n(sums_, rows.count() * width_, 0.0F);
  Outputs outputs;
  for (int row = 0; row < rows.count(); ++row) {
    const float* sums = &sum_at(rows, row, 0);
    float* to = starts[row];
    const Vec factor = splat(factors[row]);
    for (int64_t next = 0; next < width; next += kLanes) {
      const int64_t i = std::min(next, width - kLanes);
      store(outputs.scale(load(sums + i), factor), to + i);
    }
  }
  return outputs.are_finite();
}

SOFTLANE_END_ISA
