#include "core/row_grid.h"

#include <algorithm>
#include <cstdlib>

#include "tuning/tuning.h"

namespace softlane::detail {

RowGrid::RowGrid(std::initializer_list<const Tensor*> tensors, int axis) {
  const Tensor& first = **tensors.begin();
  int count = 0;
  for (int other = first.rank - 1; other >= 0; --other) {
    if (other == axis || first.shape[other] == 1) continue;
    Axis next{.size = first.shape[other]};
    std::ranges::transform(tensors, next.strides.begin(), [&](const Tensor* tensor) {
      return present(*tensor) ? tensor->strides[other] : 0;
    });
    int place = count++;
    for (; place > 0 && std::abs(outer_[place - 1].strides[0]) > std::abs(next.strides[0]);
         --place) {
      outer_[place] = outer_[place - 1];
    }
    outer_[place] = next;
  }

  for (int i = 0; i < count; ++i) {
    const auto continues = [&](const Axis& inner) {
      return std::ranges::equal(inner.strides, outer_[i].strides,
                                [&](int64_t a, int64_t b) { return a * inner.size == b; });
    };
    if (outer_count_ > 0 && continues(outer_[outer_count_ - 1])) {
      outer_[outer_count_ - 1].size *= outer_[i].size;
    } else {
      outer_[outer_count_++] = outer_[i];
    }
  }

  if (outer_count_ > 0) {
    int chosen = 0;
    for (int i = 1; i < outer_count_ && outer_[chosen].size < kTuning.generic.row_grid.few_rows;
         ++i) {
      if (outer_[i].size > outer_[chosen].size) chosen = i;
    }
    rows_ = outer_[chosen];
    std::copy(outer_.begin() + chosen + 1, outer_.begin() + outer_count_, outer_.begin() + chosen);
    --outer_count_;
  }
  for (int i = 0; i < outer_count_; ++i) sheets_ *= outer_[i].size;

  int number = 0;
  for (const Tensor* tensor : tensors) {
    if (present(*tensor)) {
      origins_[number] = {static_cast<std::byte*>(tensor->data), tensor->dtype,
                          rows_.strides[number], first.shape[axis] > 1 ? tensor->strides[axis] : 1};
    }
    ++number;
  }
}

RowView RowGrid::view(int tensor, int64_t sheet) const {
  int64_t offset = 0;
  for (int i = 0; i < outer_count_ - 1; ++i) {
    offset += sheet % outer_[i].size * outer_[i].strides[tensor];
    sheet /= outer_[i].size;
  }
  if (outer_count_ > 0) offset += sheet * outer_[outer_count_ - 1].strides[tensor];
  RowView rows = origins_[tensor];
  rows.data += offset * element_size(rows.dtype);
  return rows;
}

}  // namespace softlane::detail
