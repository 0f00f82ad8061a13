// Attention's gradients. For each block of keys and chunk of rows:
//
//   P = exp(options(Q K^T) - lse)      dS = P * (dO V^T - rowsum(dO * O))
//   dQ += dS K      dK += dS^T Q      dV += P^T dO
//
// The first three products are the forward's own, on other operands, so the scores here have the
// very bits that made lse.
#include "ops/attention/kernel/finish.h"
#include "ops/attention/kernel/score_options.h"
#include "ops/attention_backward/kernel/operands.h"

SOFTLANE_BEGIN_ISA
namespace {

using Panel = BackwardPanel;

// From here on an f32 lse is too coarse to make the weights sum to 1. A row that a mask of -1e9
// covers wholly would give each key the weight 1.
constexpr float kCoarseLse = 0x1p16F;

class Backward {
 public:
  Backward(const AttentionBackwardProblem& problem, const AttentionTask& task, const KeySums* sums,
           bool write_grad_q, Arena arena)
      : problem_(problem),
        forward_(problem.forward),
        query_side_(query_side(forward_)),
        value_side_(value_side(forward_, problem.grad_out)),
        task_(task),
        sums_(sums),
        write_grad_q_(write_grad_q),
        memory_(query_side_, value_side_, task.rows, arena),
        rows_(task),
        sight_(forward_, rows_),
        keys_(forward_.k, forward_.k_scale, memory_.query_side.key_copy),
        finite_keys_(forward_.k, forward_.k_scale, memory_.query_side.value_copy),
        values_(forward_.v, forward_.v_scale, memory_.value_side.key_copy),
        panel_count_(static_cast<int>(ceil_div(task.rows, kPanelRows))) {
    visibility_.mask.copy = memory_.query_side.bias;
  }

  void run() {
    const int64_t end = sums_ != nullptr ? std::min(sums_->end, sight_.end()) : sight_.end();
    int64_t block = sight_.next_block(sums_ != nullptr ? sums_->begin : 0, end);
    if (block >= end && !write_grad_q_) return;
    for (int index = 0; index < panel_count_; ++index) load_panel(index);
    for (bool queued = false; block < end; block = sight_.next_block(block + kBlockKeys, end)) {
      // Causal rows leave the last blocks one after another, so it starts before those.
      if (end - block <= task_.rows + kBlockKeys && !std::exchange(queued, true)) prefetch_rows();
      for (int first = 0; first < panel_count_; first += kChunkPanels) run_chunk(first, block);
    }
    for (int index = 0; write_grad_q_ && index < panel_count_; ++index)
      write(panels_[index].queries);
  }

 private:
  void run_chunk(int first_panel, int64_t block) {
    int depths[kChunkPanels] = {};
    KeyRange ranges[kChunkPanels] = {};
    KeyBits seen = 0;
    for (int i = 0; i < std::min(kChunkPanels, panel_count_ - first_panel); ++i) {
      Panel& panel = panels_[first_panel + i];
      if (!visibility_.find(forward_, panel.queries.rows, block)) continue;
      const KeyRange range = KeyRange::around(visibility_.any);
      differentiate(panel, block, range);
      if (write_grad_q_) add_to_grad_q(panel, range);
      depths[i] = panel.queries.rows.count();
      ranges[i] = range.aligned(QueryLanes::kKeyStep);
      seen |= ranges[i].bits();
    }
    if (sums_ == nullptr || seen == 0) return;

    const KeyRange keys = KeyRange::around(seen);
    const auto add = [&](float* weights, const float* rows, float* sums, int64_t width) {
      for (int i = 0; i < kChunkPanels; ++i) {
        if (depths[i] == 0) continue;
        float* own = weights + i * kPanelScores;
        std::fill(own + keys.begin * kPanelRows, own + ranges[i].begin * kPanelRows, 0.0F);
        std::fill(own + ranges[i].end * kPanelRows, own + keys.end * kPanelRows, 0.0F);
      }
      add_key_product({weights, depths, keys, rows + first_panel * kPanelRows * row_stride(width),
                       sums + (block - sums_->begin) * sum_stride(width), width});
    };
    add(memory_.grad_scores, memory_.q_rows, sums_->grad_k, forward_.dim);
    add(memory_.weights, memory_.grad_out_rows, sums_->grad_v, forward_.value_dim);
  }

  // The scores up to the soft cap.
  void score(const Panel& panel, int64_t block, KeyRange range) {
    if (block != open_block_) open(block);
    panel.queries.score(keys_, range, panel_count_, memory_.query_side, prefetcher_);
    if (forward_.softcap > 0) {
      cap_scores(panel.queries, range.aligned(QueryLanes::kKeyStep), forward_.softcap);
    }
  }

  // Leaves P and dS in the panel. Both are exactly 0 at a hidden key, whatever it holds.
  HWY_NOINLINE void differentiate(const Panel& panel, int64_t block, KeyRange range) {
    score(panel, block, range);
    panel.grad_out.score(values_, range, panel_count_, memory_.value_side, prefetcher_);
    range = range.aligned(QueryLanes::kKeyStep);
    const bool capped = forward_.softcap > 0;
    if (capped) {
      const float inverse = 1 / forward_.softcap;
      panel.grad_out.transform(range, [&](Vec grad_weight, int row, int key) SOFTLANE_LAMBDA {
        const Vec tanh = hn::Mul(load(panel.queries.score_at(row, key)), splat(inverse));
        return hn::Mul(hn::Sub(grad_weight, load(panel.mean + row)),
                       hn::NegMulAdd(tanh, tanh, splat(1)));
      });
    }
    apply_score_options(query_side_, panel.queries, keys_, visibility_, block, range);

    for (int row = 0; row < panel.queries.rows.count(); row += kLanes) {
      const Vec lse = load(panel.lse + row);
      const Vec correction = load(panel.correction + row);
      const Vec mean = capped ? zero() : load(panel.mean + row);
      float* const weights = panel.queries.score_at(row, 0);
      float* const grads = panel.grad_out.score_at(row, 0);
      for (int first = range.begin; first < range.end; first += QueryLanes::kKeyStep) {
        const auto at = [&](int i) { return (first + i) * kPanelRows; };
        Vec terms[QueryLanes::kKeyStep];
        SOFTLANE_UNROLLED
        for (int i = 0; i < QueryLanes::kKeyStep; ++i)
          terms[i] = hn::Sub(lse, load(weights + at(i)));
        exp_of_minus(terms);
        SOFTLANE_UNROLLED
        for (int i = 0; i < QueryLanes::kKeyStep; ++i) {
          const Vec weight = hn::Mul(terms[i], correction);
          store(weight, weights + at(i));
          store(hn::Mul(weight, hn::Sub(load(grads + at(i)), mean)), grads + at(i));
        }
      }
    }
    hide(panel.queries, visibility_, range, 0);
    hide(panel.grad_out, visibility_, range, 0);
  }

  void add_to_grad_q(Panel& panel, KeyRange range) {
    // As in copy_finite_rows: dS already carries a bad key to the rows that see it.
    finite_keys_.set_aside_non_finite(range.bits());
    float* const weights = std::exchange(panel.queries.scores, panel.grad_out.scores);
    panel.queries.add_values(finite_keys_, range, panel_count_, memory_.query_side, prefetcher_);
    panel.queries.scores = weights;
  }

  HWY_NOINLINE void open(int64_t block) {
    open_block_ = block;
    const KeyRange range = KeyRange::around(sight_.at_most(block));
    for (StoredBlock* stored : {&keys_, &finite_keys_, &values_})
      stored->open(forward_, task_, block, range);
  }

  // Queues the rows that follow the task's, and this task's grad_q, over about one block's work.
  HWY_NOINLINE void prefetch_rows() {
    const int64_t next = rows_.last_query() + 1;
    const int64_t queries = next - rows_.first_query();
    const int64_t ahead = std::min(next, task_.sequence.queries - queries);
    for (int64_t head = task_.first_head; head < task_.first_head + task_.heads; ++head) {
      const auto from = [&](const Tensor& tensor, int64_t query) {
        const int64_t offset =
            offset_of(tensor, task_.sequence.index, head, task_.sequence.first_query + query);
        return Prefetcher::Stream::of(tensor, address(tensor, offset), queries);
      };
      prefetcher_.add(from(forward_.q, ahead), from(problem_.grad_out, ahead));
      prefetcher_.add(from(forward_.out, ahead), from(problem_.grad_q, rows_.first_query()));
    }
    prefetcher_.pace(panel_count_ * QueryLanes::prefetch_steps(forward_, task_.rows) * 2);
  }

  HWY_NOINLINE void load_panel(int index) {
    Panel& panel = panels_[index];
    const int first = index * kPanelRows;
    const Rows rows(task_, first, std::min(kPanelRows, task_.rows - first));
    panel.queries.rows = panel.grad_out.rows = rows;
    panel.queries.scores = memory_.weights + index % kChunkPanels * kPanelScores;
    panel.grad_out.scores = memory_.grad_scores + index % kChunkPanels * kPanelScores;
    panel.queries.load_queries(query_side_, memory_.query_side, index);
    panel.grad_out.load_queries(value_side_, memory_.value_side, index);
    if (present(forward_.alibi)) rows.read_per_head(forward_.alibi, panel.queries.slopes);
    if (write_grad_q_) panel.queries.reset(memory_.query_side);
    std::fill_n(panel.queries.rescale, kPanelRows, 1.0F);
    if (sums_ != nullptr) {
      copy_finite_rows(forward_.q, rows, static_cast<float>(forward_.scale),
                       memory_.q_rows + first * row_stride(forward_.dim));
      copy_finite_rows(problem_.grad_out, rows, 1,
                       memory_.grad_out_rows + first * row_stride(forward_.value_dim));
    }
    load_lse(panel);
    load_mean(panel);
  }

  void load_lse(Panel& panel) {
    const Rows& rows = panel.queries.rows;
    const float* starts[kPanelRows];
    rows.locate(forward_.lse, starts);
    std::fill_n(panel.lse, kPanelRows, 0.0F);
    std::fill_n(panel.correction, kPanelRows, 1.0F);
    bool coarse = false;
    for (int row = 0; row < rows.count(); ++row) {
      // As in the forward pass, scores of -inf then have the weight 0 in a row with no others.
      panel.lse[row] = std::max(*starts[row], kLowest);
      coarse = coarse || (*starts[row] != -kInfinity && std::abs(*starts[row]) >= kCoarseLse);
    }
    if (coarse) correct_coarse_rows(panel);
  }

  // Walks all the keys to find what the weights do sum to.
  HWY_NOINLINE void correct_coarse_rows(Panel& panel) {
    const Rows& rows = panel.queries.rows;
    alignas(kCacheLine) float sums[kPanelRows] = {};
    const auto weight = [&](Vec score, int row)
                            SOFTLANE_LAMBDA { return exp(hn::Sub(score, load(panel.lse + row))); };
    if (present(forward_.sinks)) {
      rows.read_per_head(forward_.sinks, sums);
      for (int row = 0; row < rows.count(); row += kLanes)
        store(weight(load(sums + row), row), sums + row);
    }
    for (int64_t block = sight_.next_block(0, sight_.end()); block < sight_.end();
         block = sight_.next_block(block + kBlockKeys, sight_.end())) {
      if (!visibility_.find(forward_, rows, block)) continue;
      const KeyRange range = KeyRange::around(visibility_.any);
      score(panel, block, range);
      apply_score_options(query_side_, panel.queries, keys_, visibility_, block,
                          range.aligned(QueryLanes::kKeyStep));
      for (int row = 0; row < rows.count(); row += kLanes) {
        Vec sum = zero();
        for (int key = range.begin; key < range.end; ++key) {
          sum = hn::Add(sum, weight(load(panel.queries.score_at(row, key)), row));
        }
        store(hn::Add(load(sums + row), sum), sums + row);
      }
    }
    for (int row = 0; row < rows.count(); ++row) {
      if (std::abs(panel.lse[row]) >= kCoarseLse && sums[row] > 0)
        panel.correction[row] = 1 / sums[row];
    }
  }

  void load_mean(Panel& panel) {
    QueryLanes out;
    out.rows = panel.grad_out.rows;
    value_side_.q = forward_.out;
    out.load_queries(value_side_, memory_.value_side, panel_count_);
    value_side_.q = problem_.grad_out;
    for (int row = 0; row < out.rows.count(); row += kLanes) {
      Vec mean = zero();
      Vec flaws = zero();
      for (int64_t at = row; at < forward_.value_dim * kPanelRows; at += kPanelRows) {
        const Vec grad = load(panel.grad_out.queries + at);
        mean = hn::MulAdd(grad, load(out.queries + at), mean);
        flaws = hn::Or(flaws, hn::Sub(grad, grad));
      }
      store(mean, panel.mean + row);
      // Makes the weights NaN in a row whose grad_out is not finite: see copy_finite_rows.
      store(hn::Add(load(panel.correction + row), flaws), panel.correction + row);
    }
  }

  void write(const QueryLanes& panel) const {
    float scales[kMaxPanelRows];
    std::fill_n(scales, kMaxPanelRows, static_cast<float>(forward_.scale));
    const Partial<float>& buffer = memory_.query_side.segment;
    float* starts[kMaxPanelRows];
    for (int row = 0; row < panel.rows.count(); ++row)
      starts[row] = buffer.values + row * buffer.stride;
    panel.export_rows(scales, starts, buffer.stride, memory_.query_side);
    write_rows(problem_.grad_q, panel.rows, buffer.values, buffer.stride);
  }

  const AttentionBackwardProblem& problem_;
  const AttentionProblem& forward_;
  const AttentionProblem query_side_;
  AttentionProblem value_side_;
  const AttentionTask& task_;
  const KeySums* sums_;
  bool write_grad_q_;
  const BackwardMemory memory_;
  const Rows rows_;
  const Sight sight_;
  StoredBlock keys_;
  StoredBlock finite_keys_;
  StoredBlock values_;
  int64_t open_block_ = -1;
  int panel_count_;
  Prefetcher prefetcher_;
  Visibility visibility_;
  Panel panels_[kMaxChunks * kChunkPanels];
};

int64_t scratch_bytes(const AttentionProblem& forward, int rows) {
  Arena arena;
  [[maybe_unused]] const BackwardMemory measured(query_side(forward), value_side(forward, {}), rows,
                                                 arena);
  return arena.used();
}

void differentiate(const AttentionBackwardProblem& problem, const AttentionTask& task,
                   const KeySums* sums, bool write_grad_q, std::byte* scratch) {
  Backward(problem, task, sums, write_grad_q, Arena(scratch)).run();
}

void write_sums(const AttentionBackwardProblem& problem, const KeyOwner& owner, int64_t kv_head,
                const KeySums& sums) {
  const auto write = [&](const Tensor& to, const float* from) SOFTLANE_LAMBDA {
    for (int64_t key = sums.begin; key < sums.end; ++key, from += sum_stride(to.shape[3])) {
      std::byte* row =
          address(to, offset_of(to, owner.first_sequence, kv_head, owner.first_key + key));
      write_floats(from, row, to.dtype, to.strides[3], to.shape[3]);
    }
  };
  write(problem.grad_k, sums.grad_k);
  write(problem.grad_v, sums.grad_v);
}

constexpr AttentionBackwardKernels kKernels{kLanes, scratch_bytes, differentiate, write_sums};

}  // namespace
SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(AttentionBackwardKernels, kKernels)
