#include "ops/softmax/gradient_kernels.h"

#include <algorithm>
#include <cassert>
#include <cmath>

#include "ops/softmax/kernel/biases.h"

SOFTLANE_BEGIN_ISA
namespace softmax {
namespace {

constexpr int64_t kChunk = 256;
constexpr int kParts = kBackwardSumLanes / kLanes;

// Below 2^103, which is half a step of the largest float, a sum makes no difference overflow. A row
// with a larger one is worked with its gradient times kShrink, which leaves room for 2^24 terms.
constexpr float kShrink = 0x1p-32F;
bool needs_shrinking(double sum) { return !(std::abs(sum) < 0x1p100); }

void scale_line(const float* from, float factor, float* to, int64_t width) {
  for (int64_t i = 0; i < width; i += kLanes) store(hn::Mul(load(from + i), splat(factor)), to + i);
}

// Adds lanes l and l + half, for ever smaller halves.
template <class D>
HWY_INLINE float fold(D /*tag*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::GetLane(x);
  } else {
    const hn::Half<D> half;
    return fold(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}

HWY_INLINE float fold(Vec (&parts)[kParts]) {
  for (int half = kParts / 2; half > 0; half /= 2) {
    for (int part = 0; part < half; ++part) parts[part] = hn::Add(parts[part], parts[part + half]);
  }
  return fold(kFloats, parts[0]);
}

// Some columns of a tile, as whole vectors of f32.
template <bool log, bool masked>
class BackwardBlock {
 public:
  BackwardBlock(const SoftmaxBackwardTile& tile, int64_t column, float* spare, bool shrunk)
      : shrunk_(shrunk),
        rows_(tile.rows),
        width_(std::min(kBackwardBlock, tile.width - column)),
        copy_{spare, round_up(width_, kLanes)},
        grad_x_(tile.grad_x.from(0, column)),
        grad_(whole_vector_lines(tile.grad_out.from(0, column), rows_, width_, copy_)),
        y_(whole_vector_lines(tile.y.from(0, column), rows_, width_,
                              {copy_[rows_], copy_.stride})) {
    if (shrunk) {
      assert(rows_ == 1);
      scale_line(grad_.data, kShrink, copy_.data, width_);
      grad_ = copy_;
    }
    if constexpr (masked) {
      biases_ = read_biases(tile.mask.from(0, column), tile.options.mask_true_hides, rows_, width_,
                            {copy_[2 * rows_], copy_.stride});
    }
  }

  // Adds the sum of grad * y, or for a log-softmax of grad.
  HWY_INLINE void add_to(double* sums) const {
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t chunk = 0; chunk < width_; chunk += kChunk) {
        const int64_t end = std::min(chunk + kChunk, width_);
        Vec parts[kParts];
        for (Vec& part : parts) part = zero();
        for (int64_t first = chunk; first < end; first += kBackwardSumLanes) {
          SOFTLANE_UNROLLED
          for (int part = 0; part < kParts; ++part) {
            const int64_t i = first + part * kLanes;
            if (i >= end) continue;
            const Vec grad = visible(load(grad_[row] + i), row, i);
            parts[part] =
                log ? hn::Add(grad, parts[part]) : hn::MulAdd(grad, load(y_[row] + i), parts[part]);
          }
        }
        sums[row] += fold(parts);
      }
    }
  }

  HWY_INLINE void write(const double* sums, float scale) const {
    const bool in_place = grad_x_.is_plain() && width_ % kLanes == 0;
    const FloatLines to = in_place ? lines_of<float>(grad_x_) : copy_;
    for (int64_t row = 0; row < rows_; ++row) {
      const Vec sum = splat(static_cast<float>(sums[row]));
      for (int64_t i = 0; i < width_; i += kLanes) {
        const Vec y = load(y_[row] + i);
        const Vec grad = load(grad_[row] + i);
        const Vec slope = log ? hn::NegMulAdd(exp(y), sum, grad) : hn::Mul(y, hn::Sub(grad, sum));
        store(visible(hn::Mul(slope, splat(scale)), row, i), to[row] + i);
      }
    }
    if (shrunk_) scale_line(to.data, 1 / kShrink, to.data, width_);
    if (!in_place) write_lines(copy_, rows_, width_, grad_x_);
  }

 private:
  // `value`, and 0 at hidden elements.
  [[nodiscard]] HWY_INLINE Vec visible(Vec value, int64_t row, int64_t i) const {
    const Vec hidden = splat(-kInfinity);
    if constexpr (masked) value = hn::IfThenZeroElse(hn::Eq(load(biases_[row] + i), hidden), value);
    if constexpr (log) value = hn::IfThenZeroElse(hn::Eq(load(y_[row] + i), hidden), value);
    return value;
  }

  bool shrunk_;
  int64_t rows_;
  int64_t width_;
  FloatLines copy_;
  RowView grad_x_;
  FloatLines grad_;
  FloatLines y_;
  FloatLines biases_;
};

// Writes nothing and returns false, if a row needs shrinking and has not had it.
template <bool log, bool masked>
HWY_NOINLINE bool try_backward(const SoftmaxBackwardTile& tile, float* spare, bool shrunk) {
  double sums[kBackwardMaxRows];
  std::fill_n(sums, tile.rows, 0.0);
  // Up through the blocks for the sums, then down, from the one that is still at hand.
  const int64_t last = (tile.width - 1) / kBackwardBlock * kBackwardBlock;
  for (int64_t column = 0; column <= 2 * last; column += kBackwardBlock) {
    const BackwardBlock<log, masked> block(tile, std::min(column, 2 * last - column), spare,
                                           shrunk);
    if (column <= last) block.add_to(sums);
    for (int64_t row = 0; column == last && !shrunk && row < tile.rows; ++row) {
      if (needs_shrinking(sums[row])) return false;
    }
    if (column >= last) block.write(sums, tile.options.scale);
  }
  return true;
}

template <bool log, bool masked>
void backward_of(const SoftmaxBackwardTile& tile, float* spare) {
  if (try_backward<log, masked>(tile, spare, false)) return;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const SoftmaxBackwardTile alone{
        tile.y.from(row), tile.mask.from(row), tile.grad_out.from(row), tile.grad_x.from(row), 1,
        tile.width,       tile.options};
    if (!try_backward<log, masked>(alone, spare, false))
      try_backward<log, masked>(alone, spare, true);
  }
}

void backward(const SoftmaxBackwardTile& tile, float* spare) {
  assert(tile.rows > 0 && tile.rows <= kBackwardMaxRows && tile.width > 0);
  if (tile.mask.present()) {
    tile.options.log ? backward_of<true, true>(tile, spare) : backward_of<false, true>(tile, spare);
  } else {
    tile.options.log ? backward_of<true, false>(tile, spare)
                     : backward_of<false, false>(tile, spare);
  }
}

void jacobian(const RowView& y_row, int64_t width, int64_t begin, int64_t end, const RowView& out,
              float* spare) {
  assert(0 <= begin && begin < end && end <= width);
  const float* y = whole_vector_lines(y_row, 1, width, {spare}).data;
  const FloatLines line{spare + round_up(width, kLanes)};
  for (int64_t i = begin; i < end; ++i) {
    for (int64_t j = 0; j < width; j += kLanes) {
      store(hn::NegMulAdd(splat(y[i]), load(y + j), zero()), line.data + j);
    }
    line.data[i] = y[i] * (1 - y[i]);
    write_lines(line, 1, width, out.from(i));
  }
}

constexpr SoftmaxGradientKernels kGradientKernels{backward, jacobian};

}  // namespace
}  // namespace softmax
SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(SoftmaxGradientKernels, softmax::kGradientKernels)
