// The scores of a row in f64, for when they are too large for f32 to give their distance from the
// maximum, or even to hold them. Only that distance is taken here: the usual passes do the rest.
#pragma once

#include <algorithm>

#include "ops/softmax/kernel/biases.h"
#include "ops/softmax/kernel/staging.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

class F64Row {
 public:
  F64Row(const SoftmaxTile& tile, const SoftmaxScratch& scratch)
      : staging_(tile, scratch), width_(tile.width), scale_(tile.options.scale) {
    x_ = staging_.read_x(0).data;
    if (tile.mask.present()) {
      mask_ = read_biases(tile.mask, tile.options.mask_true_hides, 1, width_, {scratch.mask}).data;
    }
  }

  [[nodiscard]] double maximum() const {
    constexpr int kChains = 8;
    double best[kChains];
    std::fill_n(best, kChains, -kInfinity);
    int64_t i = 0;
    for (; i + kChains <= width_; i += kChains) {
      for (int k = 0; k < kChains; ++k) best[k] = std::max(best[k], score(i + k));
    }
    for (; i < width_; ++i) best[0] = std::max(best[0], score(i));
    return *std::max_element(best, best + kChains);
  }

  // score - maximum, as the x of a plain softmax.
  [[nodiscard]] FloatLines gaps(double maximum) const {
    const double shift = maximum == -kInfinity ? 0 : maximum;
    float* to = staging_.values().data;
    for (int64_t i = 0; i < width_; ++i) to[i] = static_cast<float>(score(i) - shift);
    if (mask_ != nullptr) {
      for (int64_t i = 0; i < width_; ++i) to[i] = mask_[i] == -kInfinity ? -kInfinity : to[i];
    }
    std::fill(to + width_, to + staging_.padded_length(), -kInfinity);
    return staging_.values();
  }

 private:
  // The product is exact. A hidden element gives -inf or NaN, and neither becomes the maximum.
  [[nodiscard]] double score(int64_t i) const {
    return mask_ != nullptr ? scale_ * x_[i] + mask_[i] : scale_ * x_[i];
  }

  Staging staging_;
  int64_t width_;
  double scale_;
  const float* x_ = nullptr;
  const float* mask_ = nullptr;
};

}  // namespace softmax
SOFTLANE_END_ISA
