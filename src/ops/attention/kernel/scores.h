// A panel's scores for one block, in the two layouts that products have. Both offer the same steps,
// so that a score option is written once:
//
//   of_rows(d, values, row)   the vector that lines up with the scores at (row, key), from an array
//   of_keys(d, values, key)   with an element for each row, or for each key
//   transform(range, change)  replaces each vector of scores by change(scores, row, key)
//   add_bias(range, bias, slopes)   adds slopes[row] * bias[row][key]
//
// A `range` is aligned to the layout's kKeyStep.
#pragma once

#include "ops/attention/kernel/key_bits.h"
#include "ops/attention/kernel/rows.h"
#include "simd/transpose.h"

SOFTLANE_BEGIN_ISA

// Calls visit(lanes, row, i) for each vector of `rows` rows and each four of `width` columns, where
// lanes(r) points to column i of row `row` + r. The last four overlap those before.
template <class T, class Visit>
HWY_INLINE void for_each_quad(T* const* starts, int rows, int64_t width, const Visit& visit) {
  for (int row = 0; row < rows; row += kLanes) {
    T* held[kLanes];  // a copy that no store can alias, and that so stays in registers
    for (int lane = 0; lane < kLanes; ++lane) held[lane] = starts[row + lane];
    const auto visit_at = [&](int64_t i) SOFTLANE_LAMBDA {
      visit([&](int lane) { return held[lane] + i; }, row, i);
    };
    for (int64_t i = 0; i + 4 <= width; i += 4) visit_at(i);
    if (width % 4 != 0) visit_at(std::max<int64_t>(width - 4, 0));
  }
}

// [kBlockKeys][kPanelRows]. The softmax runs down the keys, with no step across lanes.
struct RowsInLanes {
  static constexpr int kKeyStep = 4;

  float* data;
  int rows;

  [[nodiscard]] float* at(int row, int key) const { return data + key * kPanelRows + row; }
  [[nodiscard]] RowsInLanes part(int first, int count) const { return {data + first, count}; }

  template <class D, class T>
  static HWY_INLINE hn::Vec<D> of_rows(D d, const T* values, int row) {
    return hn::LoadU(d, values + row);
  }
  template <class D, class T>
  static HWY_INLINE hn::Vec<D> of_keys(D d, const T* values, int key) {
    return hn::Set(d, values[key]);
  }

  template <class Change>
  HWY_INLINE void transform(KeyRange range, const Change& change) const {
    const RowsInLanes scores = *this;  // a copy that no store can alias
    for (int row = 0; row < scores.rows; row += kLanes) {
      for (int key = range.begin; key < range.end; ++key) {
        store(change(load(scores.at(row, key)), row, key), scores.at(row, key));
      }
    }
  }

  void add_bias(KeyRange range, const float* const* bias, const float* slopes) const {
    const float* starts[kPanelRows] = {};
    for (int row = 0; row < round_up(rows, kLanes); ++row) starts[row] = bias[row] + range.begin;
    float* const first = at(0, range.begin);
    for_each_quad(starts, rows, range.count(),
                  [=](const auto& lanes, int row, int64_t i) SOFTLANE_LAMBDA {
                    const Vec slope = load(slopes + row);
                    Vec columns[4];
                    load_columns(lanes, columns);
                    for (int c = 0; c < 4; ++c) {
                      float* scores = first + (i + c) * kPanelRows + row;
                      store(hn::MulAdd(columns[c], slope, load(scores)), scores);
                    }
                  });
  }

  // Calls visit<vectors>() with the number of vectors that the rows take.
  template <class Visit>
  HWY_INLINE void with_vectors(const Visit& visit) const {
    static_assert(kPanelVectors == 3);
    if (rows > 2 * kLanes) return visit.template operator()<3>();
    if (rows > kLanes) return visit.template operator()<2>();
    visit.template operator()<1>();
  }
};

// [rows][kBlockKeys]. No lane is wasted, however few the rows are.
struct KeysInLanes {
  static constexpr int kKeyStep = kLanes;

  float* data;
  int rows;

  [[nodiscard]] float* at(int row, int key) const { return data + row * kBlockKeys + key; }
  [[nodiscard]] KeysInLanes part(int first, int count) const { return {at(first, 0), count}; }

  template <class D, class T>
  static HWY_INLINE hn::Vec<D> of_rows(D d, const T* values, int row) {
    return hn::Set(d, values[row]);
  }
  template <class D, class T>
  static HWY_INLINE hn::Vec<D> of_keys(D d, const T* values, int key) {
    return hn::LoadU(d, values + key);
  }

  template <class Change>
  HWY_INLINE void transform(KeyRange range, const Change& change) const {
    const KeysInLanes scores = *this;  // a copy that no store can alias
    for (int row = 0; row < scores.rows; ++row) {
      for (int key = range.begin; key < range.end; key += kLanes) {
        store(change(load(scores.at(row, key)), row, key), scores.at(row, key));
      }
    }
  }

  void add_bias(KeyRange range, const float* const* bias, const float* slopes) const {
    transform(range, [=](Vec score, int row, int key) SOFTLANE_LAMBDA {
      return hn::MulAdd(load(bias[row] + key), splat(slopes[row]), score);
    });
  }
};

SOFTLANE_END_ISA
