// The attention loop. The schedule hands it a task; it walks the keys in blocks with an online
// softmax, and never holds more scores than one panel's for one block.
//
// The two panel layouts do the same arithmetic in the same order for each row, and a key that is
// skipped is the same as one that is hidden. So how a call is cut up never changes a bit.
#include "ops/attention/kernel/finish.h"
#include "ops/attention/kernel/key_lanes.h"
#include "ops/attention/kernel/lookahead.h"
#include "ops/attention/kernel/query_lanes.h"
#include "ops/attention/kernel/score_options.h"

SOFTLANE_BEGIN_ISA
namespace {

template <class Panel>
class Attention {
 public:
  Attention(const AttentionProblem& problem, const AttentionTask& task, const AttentionTask* next,
            const Scratch& scratch)
      : problem_(problem),
        task_(task),
        next_task_(next),
        scratch_(scratch),
        rows_(task),
        sight_(problem, rows_),
        keys_(problem.k, problem.k_scale, scratch.key_copy),
        values_(problem.v, problem.v_scale, scratch.value_copy) {
    visibility_.mask.copy = scratch.bias;
    for (int first = 0; first < task.rows; ++panel_count_) {
      Panel& panel = panels_[panel_count_];
      panel.rows = Rows(task, first, Panel::rows_to_take(task.rows - first));
      panel.scores = scratch.scores;
      panel.load_queries(problem, scratch, panel_count_);
      if (present(problem.alibi)) panel.rows.read_per_head(problem.alibi, panel.slopes);
      first += panel.rows.count();
    }
    steps_per_block_ =
        panel_count_ * task.kv_heads * Panel::prefetch_steps(problem, rows_.per_kv_head());
  }

  void run() {
    const int64_t end = sight_.end();
    int64_t block = sight_.next_block(0, end);
    const int64_t first = block / kSegmentKeys;
    const bool folded = end > (first + 1) * kSegmentKeys;
    if (!folded) attend_segment(first);
    while (folded && block < end) {
      const int64_t segment = block / kSegmentKeys;
      export_segment(segment, scratch_.segment);
      fold(scratch_.segment, scratch_.total, task_.rows, segment == first);
      block = sight_.next_block((segment + 1) * kSegmentKeys, end);
    }
    for (Panel& panel : panels()) {
      Normaliser normaliser;
      if (folded) {
        finish_folded(problem_, panel.rows, scratch_.total, scratch_, normaliser);
      } else {
        finish(panel, normaliser);
      }
      if (present(problem_.weights)) write_weights(panel, normaliser);
    }
  }

  void export_segment(int64_t segment, const Partial<float>& result) {
    attend_segment(segment);
    float ones[kMaxPanelRows];
    std::fill_n(ones, kMaxPanelRows, 1.0F);
    for (Panel& panel : panels()) {
      const int first = panel.rows.first();
      std::copy_n(panel.max, panel.rows.count(), result.max + first);
      std::copy_n(panel.sum, panel.rows.count(), result.sum + first);
      export_rows(panel, ones, result.values + first * result.stride, result.stride);
    }
  }

 private:
  std::span<Panel> panels() { return {panels_, static_cast<size_t>(panel_count_)}; }

  // out = softmax(options(q k^T)) v, over one segment's keys.
  void attend_segment(int64_t segment) {
    for (Panel& panel : panels()) panel.reset(scratch_);
    const int64_t end = std::min((segment + 1) * kSegmentKeys, sight_.end());
    for (int64_t block = sight_.next_block(segment * kSegmentKeys, end); block < end;
         block = sight_.next_block(block + kBlockKeys, end)) {
      const bool uncut = sight_.sees_all(block);
      if (uncut) visibility_.see_all();
      for (Panel& panel : panels()) {
        if (!uncut && !visibility_.find(problem_, panel.rows, block)) continue;
        const KeyRange range = KeyRange::around(visibility_.any);
        score(panel, block, range);
        panel.softmax(range.aligned(Panel::kKeyStep));
        add_values(panel, range);
      }
    }
  }

  // Calls visit(strip) with `stored` turned to each of the task's KV heads.
  template <class Visit>
  HWY_INLINE void for_each_head(StoredBlock& stored, KeyRange range, bool in_strips,
                                const Visit& visit) const {
    if constexpr (!Panel::kJoinsHeads) return visit(range);
    range.for_each_strip(in_strips ? kStripKeys : kBlockKeys, [&](KeyRange strip) SOFTLANE_LAMBDA {
      for (int head = 0; head < task_.kv_heads; ++head) {
        stored.select(head);
        visit(strip);
      }
    });
  }

  void score(Panel& panel, int64_t block, KeyRange range) {
    if (block != open_block_) open(block);
    for_each_head(keys_, range, task_.in_strips, [&](KeyRange strip) SOFTLANE_LAMBDA {
      panel.score(keys_, strip, panel_count_, scratch_, prefetcher_);
    });
    apply_score_options(problem_, panel, keys_, visibility_, block, range.aligned(Panel::kKeyStep));
  }

  void add_values(Panel& panel, KeyRange range) {
    if (values_.scales() != nullptr) {
      scale_by_key(panel, range.aligned(Panel::kKeyStep), values_.scales());
      hide(panel, visibility_, range, 0);
    }
    const KeyBits cut = range.bits() & ~visibility_.all;
    for_each_head(values_, range, task_.in_strips && cut == 0, [&](KeyRange strip) SOFTLANE_LAMBDA {
      const KeyBits set_aside = values_.set_aside_non_finite(cut) & visibility_.any;
      if constexpr (Panel::kJoinsHeads) {
        panel.add_values(values_, range, strip, scratch_, prefetcher_);
      } else {
        panel.add_values(values_, range, panel_count_, scratch_, prefetcher_);
      }
      if (set_aside != 0) add_non_finite(panel, set_aside);
    });
  }

  // An infinity or a NaN decides a sum wherever it comes in it, so it can be added last.
  HWY_NOINLINE void add_non_finite(const Panel& panel, KeyBits keys) {
    for (; keys != 0; keys &= keys - 1) {
      const int key = std::countr_zero(keys);
      values_.read_stored(key, scratch_.row);
      const int rows = panel.rows.per_kv_head();
      for (int row = values_.head() * rows; row < (values_.head() + 1) * rows; ++row) {
        if ((visibility_.of_row(row) >> key & 1) == 0) continue;
        for (int64_t i = 0; i < problem_.value_dim; ++i) {
          if (__builtin_isfinite(scratch_.row[i]) != 0) continue;
          panel.output_at(row, i, scratch_) += *panel.score_at(row, key) * scratch_.row[i];
        }
      }
    }
  }

  HWY_NOINLINE void open(int64_t block) {
    const bool first = std::exchange(open_block_, block) < 0;
    const KeyRange range = KeyRange::around(sight_.at_most(block));
    keys_.open(problem_, task_, block, range);
    values_.open(problem_, task_, block, range);

    prefetcher_.clear();
    const Lookahead lookahead(problem_, task_, next_task_, prefetcher_);
    lookahead.queue_keys(sight_, block, range);
    if (first && panel_count_ > 1) lookahead.queue_rows();
    prefetcher_.pace(steps_per_block_ * range.count() / kBlockKeys);
  }

  void export_rows(const Panel& panel, const float* factors, float* values, int64_t stride) const {
    float* starts[kMaxPanelRows];
    for (int row = 0; row < panel.rows.count(); ++row) starts[row] = values + row * stride;
    panel.export_rows(factors, starts, stride, scratch_);
  }

  void finish(const Panel& panel, Normaliser& normaliser) const {
    normaliser.prepare(problem_, panel.rows, panel.max, panel.sum);
    const Tensor& out = problem_.out;
    if (out.dtype == SOFTLANE_F32 && out.strides[3] == 1 && problem_.value_dim >= kLanes) {
      float* starts[kMaxPanelRows];
      panel.rows.locate(out, starts);
      panel.export_rows(normaliser.factors, starts, problem_.value_dim, scratch_);
    } else {
      export_rows(panel, normaliser.factors, scratch_.segment.values, scratch_.segment.stride);
      write_rows(out, panel.rows, scratch_.segment.values, scratch_.segment.stride);
    }
  }

  // A second walk over the keys, now that each row's max and sum are known.
  HWY_NOINLINE void write_weights(Panel& panel, const Normaliser& normaliser) {
    const Tensor& weights = problem_.weights;
    std::byte* starts[kMaxPanelRows];
    panel.rows.locate(weights, starts);
    for (int64_t block = 0; block < problem_.keys; block += kBlockKeys) {
      KeyRange range{0, 0};
      if (block < sight_.end() && visibility_.find(problem_, panel.rows, block)) {
        range = KeyRange::around(visibility_.any);
        score(panel, block, range);
        panel.transform(
            range.aligned(Panel::kKeyStep), [&](Vec score, int row, int) SOFTLANE_LAMBDA {
              return hn::Mul(exp(hn::Sub(score, Panel::of_rows(kFloats, normaliser.max, row))),
                             Panel::of_rows(kFloats, normaliser.inverse_sum, row));
            });
        hide(panel, visibility_, range, 0);
      }
      const int64_t skipped = block * weights.strides[3] * element_size(weights.dtype);
      for (int row = 0; row < panel.rows.count(); ++row) {
        float values[kBlockKeys] = {};
        for (int key = range.begin; key < range.end; ++key) values[key] = *panel.score_at(row, key);
        write_floats(values, starts[row] + skipped, weights.dtype, weights.strides[3],
                     std::min<int64_t>(kBlockKeys, problem_.keys - block));
      }
    }
  }

  const AttentionProblem& problem_;
  const AttentionTask& task_;
  const AttentionTask* next_task_;
  const Scratch& scratch_;
  const Rows rows_;
  const Sight sight_;
  StoredBlock keys_;
  StoredBlock values_;
  int64_t open_block_ = -1;
  int panel_count_ = 0;
  int64_t steps_per_block_;

  Prefetcher prefetcher_;
  Visibility visibility_;
  Panel panels_[Panel::kPerTask];
};

template <class Use>
void with_attention(const AttentionProblem& problem, const AttentionTask& task,
                    const AttentionTask* next, std::byte* memory, const Use& use) {
  Arena arena(memory);
  const Scratch scratch(problem, task.rows, arena);
  if (task.kv_heads > 1 || are_few_rows(task.rows, kLanes)) {
    use(Attention<KeyLanes>(problem, task, next, scratch));
  } else {
    use(Attention<QueryLanes>(problem, task, next, scratch));
  }
}

int64_t scratch_bytes(const AttentionProblem& problem, int rows) {
  Arena arena;
  [[maybe_unused]] const Scratch measured(problem, rows, arena);
  return arena.used();
}

void attend(const AttentionProblem& problem, const AttentionTask& task, const AttentionTask* next,
            std::byte* scratch) {
  with_attention(problem, task, next, scratch, [](auto&& attention) { attention.run(); });
}

void attend_segment(const AttentionProblem& problem, const AttentionTask& task, int64_t segment,
                    std::byte* scratch, const Partial<float>& result) {
  with_attention(problem, task, nullptr, scratch,
                 [&](auto&& attention) { attention.export_segment(segment, result); });
}

void finish(const AttentionProblem& problem, const AttentionTask& task,
            const Partial<double>& total, std::byte* memory) {
  Arena arena(memory);
  const Scratch scratch(problem, task.rows, arena);
  for (int first = 0; first < task.rows; first += kMaxPanelRows) {
    Normaliser normaliser;
    finish_folded(problem, Rows(task, first, std::min(kMaxPanelRows, task.rows - first)), total,
                  scratch, normaliser);
  }
}

constexpr AttentionKernels kKernels{kLanes, scratch_bytes, attend, attend_segment, fold, finish};

}  // namespace
SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(AttentionKernels, kKernels)
