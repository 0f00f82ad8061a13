// All that happens to a block's scores between Q K^T and the softmax, written once for both
// layouts. Each option is a pass of its own over scores that sit in L1, so an unused one costs a
// branch.
#pragma once

#include <array>

#include "ops/attention/kernel/stored_block.h"

SOFTLANE_BEGIN_ISA

template <class T, class Make>
constexpr std::array<T, kBlockKeys> for_each_key(const Make& make) {
  std::array<T, kBlockKeys> values{};
  for (int key = 0; key < kBlockKeys; ++key) values[key] = make(key);
  return values;
}
inline constexpr auto kKeyNumbers =
    for_each_key<float>([](int key) { return static_cast<float>(key); });
inline constexpr auto kKeyBitInHalf =
    for_each_key<uint32_t>([](int key) { return 1U << key % 32; });

// Sets what a row cannot see to `filler`, whatever is there.
template <class Panel>
void hide(const Panel& panel, const Visibility& visibility, KeyRange range, float filler) {
  const KeyBits cut = range.bits() & ~visibility.all;
  for (int half = 0; half < 2; ++half) {
    const KeyBits keys = cut & keys_between(32 * half, 32 * half + 32);
    if (keys == 0) continue;
    uint32_t same[kMaxPanelRows];
    if (!visibility.rows_differ) {
      std::fill_n(same, kMaxPanelRows, static_cast<uint32_t>(visibility.all >> 32 * half));
    }
    const uint32_t* seen = visibility.rows_differ ? visibility.halves[half] : same;
    panel.transform(KeyRange::around(keys).aligned(Panel::kKeyStep), [=](Vec score, int row,
                                                                         int key) SOFTLANE_LAMBDA {
      const auto visible = hn::TestBit(Panel::of_rows(kWords, seen, row),
                                       Panel::of_keys(kWords, kKeyBitInHalf.data(), key));
      return hn::IfThenElse(hn::RebindMask(kFloats, visible), score, splat(filler));
    });
  }
}

template <class Panel>
void scale_by_key(const Panel& panel, KeyRange range, const float* scales) {
  panel.transform(range, [=](Vec score, int, int key) SOFTLANE_LAMBDA {
    return hn::Mul(score, Panel::of_keys(kFloats, scales, key));
  });
}

template <class Panel>
void cap_scores(const Panel& panel, KeyRange range, float cap) {
  const float inverse = 1 / cap;
  panel.transform(range, [=](Vec score, int, int) SOFTLANE_LAMBDA {
    return hn::Mul(tanh(hn::Mul(score, splat(inverse))), splat(cap));
  });
}

template <class Panel>
void add_alibi(const Panel& panel, KeyRange range, int64_t block) {
  float from_block[kMaxPanelRows] = {};
  panel.rows.for_each([&](int row, int64_t, int64_t query) {
    from_block[row] = static_cast<float>(panel.rows.position(query) - block);
  });
  panel.transform(range, [&](Vec score, int row, int key) SOFTLANE_LAMBDA {
    const Vec distance = hn::Sub(Panel::of_rows(kFloats, from_block, row),
                                 Panel::of_keys(kFloats, kKeyNumbers.data(), key));
    return hn::NegMulAdd(Panel::of_rows(kFloats, panel.slopes, row), hn::Abs(distance), score);
  });
}

template <class Panel>
void add_mask(const Panel& panel, const Visibility& visibility, KeyRange range) {
  if (!visibility.mask_is_shared) return panel.add_bias(range, visibility.mask.bias);
  const float* bias = visibility.mask.bias[0];
  panel.transform(range, [=](Vec score, int, int key) SOFTLANE_LAMBDA {
    return hn::Add(score, Panel::of_keys(kFloats, bias, key));
  });
}

// `range` is aligned to the panel's key step.
template <class Panel>
HWY_NOINLINE void apply_score_options(const AttentionProblem& problem, const Panel& panel,
                                      const StoredBlock& keys, const Visibility& visibility,
                                      int64_t block, KeyRange range) {
  if (keys.scales() != nullptr) scale_by_key(panel, range, keys.scales());
  if (problem.softcap > 0) cap_scores(panel, range, problem.softcap);
  if (present(problem.alibi)) add_alibi(panel, range, block);
  if (visibility.mask.biased) add_mask(panel, visibility, range);
  hide(panel, visibility, range, -kInfinity);
}

SOFTLANE_END_ISA
