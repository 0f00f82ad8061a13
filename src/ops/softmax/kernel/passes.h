// Picks a tile's variant of each of the three passes.
#pragma once

#include <algorithm>
#include <cmath>

#include "ops/softmax/kernel/across.h"
#include "ops/softmax/kernel/along.h"
#include "ops/softmax/kernel/masking.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

inline Score score_of(const SoftmaxTile& tile) {
  if (tile.mask.present() && tile.mask.dtype != SOFTLANE_BOOL) return Score::kAdded;
  return tile.options.scale == 1 ? Score::kPlain : Score::kScaled;
}

class Passes {
 public:
  Passes(const SoftmaxTile& tile, const SoftmaxScratch& scratch)
      : tile_(tile), staging_(tile, scratch), score_(score_of(tile)) {}

  // The first pass over whole rows. Where a mask leaves nothing visible, the maximum may be 0.
  void find_row_maxima(float* maxima) {
    if (!apply_mask(staging_.values(), maxima)) return find_score_maxima(maxima);
    // An empty row's -inf could also mean an overflow, and would send it to f64.
    scale_maxima(maxima, 0);
  }

  // The first pass over a block of longer rows. Returns whether `out` now holds x, masked.
  bool find_block_maxima(float* maxima) {
    // Adding a float mask may prove wrong, and then x is needed as it was.
    const bool in_out =
        staging_.writes_in_place() && (score_ != Score::kAdded || tile_.x.data != tile_.out.data);
    const bool applied = apply_mask(in_out ? staging_.results() : staging_.values(), maxima);
    applied ? scale_maxima(maxima, -kInfinity) : find_score_maxima(maxima);
    return applied && in_out;
  }

  // Reads a block again, once its rows' maxima are known.
  void prepare(const float* maxima) {
    HWY_ALIGN float unused[kSoftmaxMaxTileRows];
    apply_mask(staging_.values(), unused, maxima);
  }

  void use_gaps(FloatLines gaps) {
    in_.x = gaps;
    score_ = Score::kPlain;
  }

  void sum_terms(const float* maxima, FloatLines kept, float* sums) const {
    // With nothing visible, any finite shift makes every term 0.
    HWY_ALIGN float shifts[kSoftmaxMaxTileRows];
    for (int64_t row = 0; row < tile_.rows; row += kLanes) {
      store(larger(load(maxima + row), splat(kLowest)), shifts + row);
    }
    Ahead ahead = staging_.ahead();
    with_layout([&](const auto& layout) SOFTLANE_LAMBDA {
      with_score([&]<Score score>() SOFTLANE_LAMBDA {
        tile_.options.log ? layout.template sum_terms<score, true>(in_, ahead, shifts, kept, sums)
                          : layout.template sum_terms<score, false>(in_, ahead, shifts, kept, sums);
      });
    });
  }

  void normalize(FloatLines kept, const float* sums) const {
    if (tile_.options.log) {
      normalize<true>(kept, sums);
    } else {
      [[maybe_unused]] const FlushToZero flushing;
      normalize<false>(kept, sums);
    }
    staging_.write_out();
  }

  // Goes on to the tile below, which is of the same size.
  void move_down() { staging_.move_down(); }

  [[nodiscard]] const Staging& staging() const { return staging_; }

 private:
  // A score this far below the maximum has a term of exactly 0.
  static constexpr float kVanishingGap = 100;

  template <class Visit>
  HWY_INLINE void with_layout(const Visit& visit) const {
    tile_.across ? visit(Across(staging_.padded_length(), tile_.width))
                 : visit(Along(tile_.rows, staging_.padded_length()));
  }

  template <class Visit>
  HWY_INLINE void with_score(const Visit& visit) const {
    if (score_ == Score::kPlain) visit.template operator()<Score::kPlain>();
    if (score_ == Score::kScaled) visit.template operator()<Score::kScaled>();
    if (score_ == Score::kAdded) visit.template operator()<Score::kAdded>();
  }

  template <bool log>
  HWY_INLINE void normalize(FloatLines kept, const float* sums) const {
    const FloatLines results = staging_.results();
    if (kCanStream && staging_.streams()) {
      return stream_normalized<log>(kept.data, sums, tile_.rows, tile_.width, results.data);
    }
    with_layout([&](const auto& layout)
                    SOFTLANE_LAMBDA { layout.template normalize<log>(kept, sums, results); });
  }

  template <class ScoreAt>
  HWY_INLINE void run_find_maxima(ScoreAt&& score_at, float* maxima) const {
    with_layout([&](const auto& layout) SOFTLANE_LAMBDA { layout.find_maxima(score_at, maxima); });
  }

  HWY_NOINLINE void find_score_maxima(float* maxima) const {
    with_score([&]<Score score>() SOFTLANE_LAMBDA {
      run_find_maxima([in = in_](int64_t line, int64_t i)
                          SOFTLANE_LAMBDA { return rounded_score<score>(in, line, i); },
                      maxima);
    });
  }

  // From each row's largest x to its largest score, for a scale above 0.
  void scale_maxima(float* maxima, float if_empty) const {
    for (int64_t row = 0; row < tile_.rows; row += kLanes) {
      const Vec x = load(maxima + row);
      store(hn::IfThenElse(hn::Eq(x, splat(-kInfinity)), splat(if_empty),
                           hn::Mul(x, splat(in_.scale))),
            maxima + row);
    }
  }

  // The x whose score is -inf.
  [[nodiscard]] float hidden_x() const { return tile_.options.scale < 0 ? kInfinity : -kInfinity; }

  void read() {
    score_ = score_of(tile_);
    in_ = {.x = staging_.read_x(hidden_x()), .scale = tile_.options.scale};
    if (score_ == Score::kAdded) in_.mask = staging_.read_float_mask();
  }

  // Reads the inputs, and if the mask only hides, applies it to a copy of x in `to`. Returns
  // whether it did, and `largest_x` gives the largest scores. `maxima` are the rows', if known.
  bool apply_mask(FloatLines to, float* largest_x, const float* maxima = nullptr) {
    read();
    if (tile_.mask.dtype != SOFTLANE_BOOL)
      return score_ == Score::kAdded && hide_by_adding(to, largest_x, maxima);
    hide_by_flags(to, largest_x);
    return in_.scale > 0;
  }

  HWY_NOINLINE void hide_by_flags(FloatLines to, float* largest_x) {
    const FlagLines flags = staging_.read_bool_mask();
    if (tile_.options.mask_true_hides) {
      run_find_maxima(HideByFlags<true>{in_.x, flags, to, hidden_x()}, largest_x);
    } else {
      run_find_maxima(HideByFlags<false>{in_.x, flags, to, hidden_x()}, largest_x);
    }
    in_.x = to;
  }

  // Most float masks hold only 0 and values so low that their terms are 0. Such a mask can be added
  // to x once, for the same bits at much less cost. Returns whether this one is such.
  HWY_NOINLINE bool hide_by_adding(FloatLines to, float* largest_x, const float* maxima) {
    const float sample = std::abs(in_.mask[0][1]);
    if (in_.scale <= 0 || (sample > 0 && sample < kVanishingGap)) return false;
    HideByAdding seen{in_, to};
    run_find_maxima(seen, largest_x);
    // Whether the mask comes before the scale or after, an element must stay that far down.
    const float least = seen.least_mask();
    const float maximum =
        least == kInfinity ? 0 : largest_size(maxima != nullptr ? maxima : largest_x);
    const float reach = in_.scale * seen.x_bound() + std::max(in_.scale, 1.0F) * maximum;
    if (std::min(in_.scale, 1.0F) * least > 2 * reach + kVanishingGap &&
        (!tile_.options.log || least == kInfinity)) {
      in_.x = to;
      score_ = in_.scale == 1 ? Score::kPlain : Score::kScaled;
      return true;
    }
    if (in_.x.data == to.data) read();  // the copy of x has been overwritten
    return false;
  }

  [[nodiscard]] float largest_size(const float* of_rows) const {
    Vec largest = zero();
    for (int64_t row = 0; row < tile_.rows; row += kLanes) {
      const Mask used = hn::FirstN(kFloats, tile_.rows - row);
      largest = hn::Max(largest, hn::IfThenElseZero(used, hn::Abs(load(of_rows + row))));
    }
    return hn::GetLane(hn::MaxOfLanes(kFloats, largest));
  }

  const SoftmaxTile& tile_;  // its addresses are the first tile's
  Staging staging_;
  Score score_;
  Inputs in_{};
};

}  // namespace softmax
SOFTLANE_END_ISA
