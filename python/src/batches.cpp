#include "batches.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

namespace softlane::python {
namespace {

// An operand as it came, and its strides along the batch axes: 0 where it repeats.
struct Spread {
  Batched operand;
  Tensor whole;
  std::array<int64_t, SOFTLANE_MAX_RANK> strides{};
};

int64_t product(Shape shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

std::vector<Spread> spread(const Batches& batches) {
  std::vector<Spread> spreads;
  for (const Batched& operand : batches.operands) {
    const Shape own = leading_axes(*operand.tensor, operand.inner_axes);
    if (own.empty()) continue;
    Spread& next = spreads.emplace_back(Spread{operand, *operand.tensor});
    for (int64_t axis = 0; axis < std::ssize(own); ++axis) {
      if (own[axis] == 1) continue;
      const int64_t target = axis + std::ssize(batches.shape) - std::ssize(own);
      if (target < 0 || own[axis] != batches.shape[target]) {
        fail_value(operand.name, "its batch axes " + shape_text(own) + " do not broadcast to " +
                                     shape_text(batches.shape));
      }
      next.strides[target] = next.whole.strides[axis];
    }
  }
  return spreads;
}

// The batch axes from `first` on make one axis, which steps as the axis `step` does.
struct Fold {
  size_t first;
  size_t step;
};

Fold find_fold(Shape shape, const std::vector<Spread>& spreads) {
  Fold fold{shape.size() - 1, shape.size() - 1};
  if (product(shape) == 0) return {0, fold.step};
  for (; fold.first > 0; --fold.first) {
    const size_t axis = fold.first - 1;
    const int64_t folded = product(shape.subspan(fold.first));
    const auto continues = [&](const Spread& one) {
      return one.strides[axis] == one.strides[fold.step] * folded;
    };
    if (folded == 1) {
      fold.step = axis;
    } else if (shape[axis] != 1 && !std::ranges::all_of(spreads, continues)) {
      break;
    }
  }
  return fold;
}

void select_slice(const Spread& spread, Shape shape, Fold fold, int64_t index) {
  int64_t offset = 0;
  for (size_t axis = fold.first; axis-- > 0; index /= shape[axis]) {
    offset += index % shape[axis] * spread.strides[axis];
  }
  const Tensor& whole = spread.whole;
  const int inner = spread.operand.inner_axes;
  Tensor& slice = *spread.operand.tensor;
  slice.data = static_cast<char*>(whole.data) +
               offset * static_cast<int64_t>(softlane_dtype_size(whole.dtype));
  slice.rank = inner + 1;
  slice.shape[0] = product(shape.subspan(fold.first));
  slice.strides[0] = spread.strides[fold.step];
  std::copy_n(whole.shape + whole.rank - inner, inner, slice.shape + 1);
  std::copy_n(whole.strides + whole.rank - inner, inner, slice.strides + 1);
}

void run_slices(const Call& call, const Batches& batches, const Work& work) {
  const std::vector<Spread> spreads = spread(batches);
  const Fold fold = find_fold(batches.shape, spreads);
  const int64_t calls = product(batches.shape.first(fold.first));
  call.run([&](const softlane_context* context) {
    softlane_status status = SOFTLANE_OK;
    for (int64_t index = 0; index < calls && status == SOFTLANE_OK; ++index) {
      for (const Spread& one : spreads) select_slice(one, batches.shape, fold, index);
      status = work(context);
    }
    return status;
  });
}

void copy_from_dense(const char* from, const Tensor& to) {
  const auto size = static_cast<int64_t>(softlane_dtype_size(to.dtype));
  const int64_t width = size_from_end(to, 1);
  const Shape rows = leading_axes(to, 1);
  for (int64_t row = 0; row < product(rows); ++row) {
    char* target = static_cast<char*>(to.data);
    int64_t rest = row;
    for (size_t axis = rows.size(); axis-- > 0; rest /= rows[axis]) {
      target += rest % rows[axis] * to.strides[axis] * size;
    }
    for (int64_t column = 0; column < width; ++column, from += size) {
      std::memcpy(target + column * to.strides[to.rank - 1] * size, from, size);
    }
  }
}

}  // namespace

void run_folded(const Call& call, const Batches& batches, const Work& work) {
  const bool several_calls = find_fold(batches.shape, spread(batches)).first > 0;
  if (several_calls && batches.one_call != nullptr) {
    fail_value(batches.one_call, "needs arrays with one batch axis; reshape them");
  }
  if (!several_calls || batches.callers_out == nullptr) {
    run_slices(call, batches, work);
    return;
  }
  // Each call checks only its own slice, so the result waits aside until all have succeeded.
  const Tensor out = *batches.callers_out;
  for (int axis = 0; axis < out.rank; ++axis) {
    if (out.shape[axis] > 1 && out.strides[axis] == 0) {
      fail_value("out", "its strides make elements overlap");
    }
  }
  std::vector<char> aside(product(shape_of(out)) * softlane_dtype_size(out.dtype));
  *batches.callers_out = softlane_dense(aside.data(), out.dtype, out.rank, out.shape);
  run_slices(call, batches, work);
  copy_from_dense(aside.data(), out);
}

}  // namespace softlane::python
