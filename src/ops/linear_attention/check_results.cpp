#include "ops/linear_attention/check_results.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "softlane/attention.h"

namespace softlane::detail {
namespace {

class Inputs {
 public:
  Inputs(const LinearProblem& problem, const LinearTask& task, const Interruption& interruption)
      : problem_(problem), task_(task), interruption_(interruption) {}

  [[nodiscard]] bool has_non_finite_keys(int64_t first) const {
    return has_non_finite(problem_.k, problem_.elu, task_.kv_head, first, problem_.keys()) ||
           has_non_finite(problem_.v, false, task_.kv_head, first, problem_.keys());
  }

  [[nodiscard]] bool has_non_finite_queries() const {
    for (int64_t head = first_head(); head < first_head() + problem_.group(); ++head) {
      if (has_non_finite(problem_.q, problem_.elu, head, task_.first_query, task_.end_query)) {
        return true;
      }
    }
    return false;
  }

  // Whether one of these queries has weights that are too small for f32, but not 0. A causal query
  // is judged by its own token's key. Weights that cancel, and the 0 of padding, are no fault.
  [[nodiscard]] bool has_faint_weights(int64_t first, int64_t end) const {
    if (first >= end) return false;
    Sizes keys{};
    for (int64_t key = 0; !problem_.causal && key < problem_.keys(); ++key) {
      if (interruption_.requested()) return false;
      add_sizes(key, keys);
    }
    for (int64_t query = first; query < end && !interruption_.requested(); ++query) {
      if (problem_.causal) {
        std::fill_n(keys.begin(), problem_.dim(), 0.0);
        add_sizes(query + problem_.keys() - problem_.queries(), keys);
      }
      if (is_faint(query, keys)) return true;
    }
    return false;
  }

 private:
  using Sizes = std::array<double, SOFTLANE_MAX_HEAD_DIM>;

  [[nodiscard]] int64_t first_head() const { return task_.kv_head * problem_.group(); }

  [[nodiscard]] double at(const Tensor& tensor, int64_t head, int64_t token, int64_t d) const {
    return load_element(tensor, offset_of(tensor, task_.sequence, head, token, d));
  }

  [[nodiscard]] double feature_size(double x) const {
    if (!problem_.elu) return std::abs(x);
    return x > 0 ? x + 1 : std::exp(x);
  }

  // elu takes -inf to a finite feature.
  [[nodiscard]] bool has_non_finite(const Tensor& tensor, bool elu, int64_t head, int64_t first,
                                    int64_t end) const {
    for (int64_t token = first; token < end && !interruption_.requested(); ++token) {
      for (int64_t d = 0; d < tensor.shape[3]; ++d) {
        const double x = at(tensor, head, token, d);
        if (!std::isfinite(x) && !(elu && x < 0)) return true;
      }
    }
    return false;
  }

  void add_sizes(int64_t key, Sizes& sizes) const {
    for (int64_t d = 0; d < problem_.dim(); ++d) {
      sizes[d] += feature_size(at(problem_.k, task_.kv_head, key, d));
    }
  }

  [[nodiscard]] bool is_faint(int64_t query, const Sizes& keys) const {
    for (int64_t head = first_head(); head < first_head() + problem_.group(); ++head) {
      double weight = 0;
      for (int64_t d = 0; d < problem_.dim(); ++d) {
        if (keys[d] != 0) weight += keys[d] * feature_size(at(problem_.q, head, query, d));
      }
      // Features and terms that f32 has flushed to 0 may have made up a little more than the least.
      if (weight > 0 && weight < 0x1p30 * kLeastWeightSum) return true;
    }
    return false;
  }

  const LinearProblem& problem_;
  const LinearTask& task_;
  const Interruption& interruption_;
};

}  // namespace

RangeFault find_range_fault(const LinearProblem& problem, const LinearTask& task,
                            const LinearHeadState& state, const LinearDoubts& doubts,
                            const Interruption& interruption) {
  int64_t& non_finite_by = state.marks->non_finite_by;
  if (non_finite_by > task.earlier_tokens) non_finite_by = 0;  // left by a call that failed
  // Keys that no query has seen show only in the sums, or not at all while their chunk is open.
  const bool unseen = problem.has_state && element_count(problem.out) == 0;
  const auto is_finite = [](float sum) { return std::isfinite(sum); };
  const bool non_finite = unseen ? !std::all_of(state.sums, state.sums + state.sum_count, is_finite)
                                 : doubts.non_finite;

  const Inputs inputs(problem, task, interruption);
  if (non_finite_by == 0 && (non_finite || unseen)) {
    const int64_t first = non_finite ? 0 : std::max<int64_t>(problem.keys() - kChunkTokens, 0);
    if (inputs.has_non_finite_keys(first)) {
      non_finite_by = task.earlier_tokens + problem.keys();
    } else if (non_finite && !inputs.has_non_finite_queries()) {
      return RangeFault::kOverflow;
    }
  }
  return inputs.has_faint_weights(doubts.first_faint_query, doubts.end_faint_query)
             ? RangeFault::kUnderflow
             : RangeFault::kNone;
}

void fail_out_of_range(RangeFault fault) {
  if (fault == RangeFault::kOverflow) {
    fail("v", "its sum weighted by q and k overflows float32; scale them down, or use the ",
         "reference ISA");
  }
  fail("q", "all the weights that k gives one of its queries underflow float32; bring their ",
       "features nearer to 1, or use the reference ISA");
}

}  // namespace softlane::detail
