// Picks each tile's variant of the three passes, and strings them together.
#include "kernels/softmax/softmax.h"

#include <bit>
#include <cmath>

#include "kernels/softmax/across.h"
#include "kernels/softmax/along.h"
#include "kernels/softmax/f64_row.h"
#include "kernels/softmax/staging.h"

SOFTLANE_BEGIN_ISA
namespace softmax {
namespace {

Score score_of(const SoftmaxTile& tile) {
  if (tile.mask.present() && tile.mask.dtype != SOFTLANE_BOOL) return Score::kAdded;
  return tile.options.scale == 1 ? Score::kPlain : Score::kScaled;
}

bool is_power_of_two(float scale) { return (std::bit_cast<uint32_t>(scale) << 9) == 0; }

bool needs_f64(const SoftmaxTile& tile, const float* maxima) {
  if (score_of(tile) == Score::kPlain) return false;
  // No x can stand for a hidden element at a scale of 0, and `low` needs an exact product.
  const float scale = tile.options.scale;
  if (scale == 0 || (HWY_NATIVE_FMA == 0 && !is_power_of_two(scale))) return true;
  for (int64_t row = 0; row < tile.rows; row += kLanes) {
    const Mask large = hn::Gt(hn::Abs(load(maxima + row)), splat(kLargestF32Maximum));
    if (!hn::AllFalse(kFloats, hn::And(large, hn::FirstN(kFloats, tile.rows - row)))) return true;
  }
  return false;
}

class Passes {
 public:
  Passes(const SoftmaxTile& tile, const SoftmaxScratch& scratch)
      : tile_(tile), staging_(tile, scratch), score_(score_of(tile)) {}

  // Reads the inputs, and applies a bool mask on the way.
  void find_maxima(float* maxima) {
    read();
    if (tile_.mask.dtype == SOFTLANE_BOOL) {
      tile_.options.mask_true_hides ? hide<true>(maxima) : hide<false>(maxima);
      if (score_ == Score::kPlain) return;
    }
    with_score([&]<Score score>() SOFTLANE_LAMBDA {
      run_find_maxima([in = in_](int64_t line, int64_t i)
                          SOFTLANE_LAMBDA { return rounded_score<score>(in, line, i); },
                      maxima);
    });
  }

  // Reads the inputs of rows whose maxima are known.
  void prepare() {
    HWY_ALIGN float unused[kSoftmaxMaxTileRows];
    tile_.mask.dtype == SOFTLANE_BOOL ? find_maxima(unused) : read();
  }

  void use_gaps(FloatLines gaps) {
    in_.x = gaps;
    score_ = Score::kPlain;
  }

  void sum_terms(const float* maxima, FloatLines kept, float* sums) const {
    // With nothing visible, any finite shift makes every term 0.
    HWY_ALIGN float shifts[kSoftmaxMaxTileRows];
    for (int64_t row = 0; row < (tile_.across ? Across::kRows : tile_.rows); row += kLanes) {
      store(larger(load(maxima + row), splat(kLowest)), shifts + row);
    }
    with_layout([&](const auto& layout) SOFTLANE_LAMBDA {
      with_score([&]<Score score>() SOFTLANE_LAMBDA {
        tile_.options.log ? layout.template sum_terms<score, true>(in_, shifts, kept, sums)
                          : layout.template sum_terms<score, false>(in_, shifts, kept, sums);
      });
    });
  }

  void normalize(FloatLines kept, const float* sums) const {
    with_layout([&](const auto& layout) SOFTLANE_LAMBDA {
      tile_.options.log ? layout.template normalize<true>(kept, sums, staging_.results())
                        : layout.template normalize<false>(kept, sums, staging_.results());
    });
    staging_.write_out();
  }

  [[nodiscard]] const Staging& staging() const { return staging_; }

 private:
  template <class Visit>
  HWY_INLINE void with_layout(const Visit& visit) const {
    tile_.across ? visit(Across(tile_.width)) : visit(Along(tile_.rows, staging_.padded_length()));
  }

  template <class Visit>
  HWY_INLINE void with_score(const Visit& visit) const {
    if (score_ == Score::kPlain) visit.template operator()<Score::kPlain>();
    if (score_ == Score::kScaled) visit.template operator()<Score::kScaled>();
    if (score_ == Score::kAdded) visit.template operator()<Score::kAdded>();
  }

  template <class ScoreAt>
  HWY_NOINLINE void run_find_maxima(const ScoreAt& given, float* maxima) const {
    const ScoreAt score_at = given;  // a copy that no store can alias
    with_layout([&](const auto& layout) SOFTLANE_LAMBDA { layout.find_maxima(score_at, maxima); });
  }

  // The x whose score is -inf.
  [[nodiscard]] float hidden_x() const { return tile_.options.scale < 0 ? kInfinity : -kInfinity; }

  void read() {
    in_ = {.x = staging_.read_x(hidden_x()), .scale = tile_.options.scale};
    if (score_ == Score::kAdded) in_.mask = staging_.read_float_mask();
  }

  template <bool true_hides>
  void hide(float* maxima) {
    const FloatLines to = staging_.values();
    run_find_maxima(
        [to, x = in_.x, flags = staging_.read_bool_mask(), hidden = hidden_x()](
            int64_t line, int64_t i) SOFTLANE_LAMBDA {
          const Mask is_false = load_false(flags[line] + i);
          const Vec seen = true_hides ? hn::IfThenElse(is_false, load(x[line] + i), splat(hidden))
                                      : hn::IfThenElse(is_false, splat(hidden), load(x[line] + i));
          store(seen, to[line] + i);
          return seen;
        },
        maxima);
    in_.x = to;
  }

  const SoftmaxTile& tile_;
  Staging staging_;
  Score score_;
  Inputs in_{};
};

// A row of gaps has been shifted already.
constexpr float kNoShifts[kLanes] = {};

// Whether f32 can serve a row depends on that row alone, never on its neighbours.
void one_by_one(const SoftmaxTile& tile, const SoftmaxScratch& scratch) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const SoftmaxTile alone = tile.row(row);
    HWY_ALIGN float maxima[kLanes];
    HWY_ALIGN float sums[kLanes];
    Passes passes(alone, scratch);
    passes.find_maxima(maxima);
    const bool in_f64 = needs_f64(alone, maxima);
    if (in_f64) {
      const F64Row scores(alone, scratch);
      passes.use_gaps(scores.gaps(scores.maximum()));
    }
    passes.sum_terms(in_f64 ? kNoShifts : maxima, passes.staging().values(), sums);
    passes.normalize(passes.staging().values(), sums);
  }
}

void whole(const SoftmaxTile& tile, const SoftmaxScratch& scratch) {
  HWY_ALIGN float maxima[kSoftmaxMaxTileRows];
  HWY_ALIGN float sums[kSoftmaxMaxTileRows];
  Passes passes(tile, scratch);
  passes.find_maxima(maxima);
  if (needs_f64(tile, maxima)) return one_by_one(tile, scratch);
  // Across, the lines of `out` may be a power of two apart, and then fall out of the cache.
  const FloatLines kept = tile.across ? passes.staging().values() : passes.staging().results();
  passes.sum_terms(maxima, kept, sums);
  passes.normalize(kept, sums);
}

void find_maxima(const SoftmaxTile& tile, const SoftmaxScratch& scratch, float* maxima) {
  Passes(tile, scratch).find_maxima(maxima);
}

double find_f64_maximum(const SoftmaxTile& tile, const SoftmaxScratch& scratch) {
  return F64Row(tile, scratch).maximum();
}

void sum(const SoftmaxTile& tile, const SoftmaxScratch& scratch, const SoftmaxShifts& shifts,
         float* sums) {
  Passes passes(tile, scratch);
  const bool in_f64 = shifts.of_rows == nullptr;
  in_f64 ? passes.use_gaps(F64Row(tile, scratch).gaps(shifts.of_f64_row)) : passes.prepare();
  passes.sum_terms(in_f64 ? kNoShifts : shifts.of_rows, passes.staging().results(), sums);
}

void finish(const SoftmaxTile& tile, const SoftmaxScratch& scratch, const SoftmaxShifts& shifts,
            const float* sums) {
  const Passes passes(tile, scratch);
  // Only an f32 `out` could hold the terms since `sum`. Otherwise they are made again.
  HWY_ALIGN float unused[kSoftmaxMaxTileRows];
  if (!passes.staging().writes_in_place()) sum(tile, scratch, shifts, unused);
  passes.normalize(passes.staging().results(), sums);
}

constexpr SoftmaxKernels kKernels{kLanes,    Across::kRows,    whole, find_maxima,
                                  needs_f64, find_f64_maximum, sum,   finish};

}  // namespace
}  // namespace softmax
SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(SoftmaxKernels, softmax::kKernels)
