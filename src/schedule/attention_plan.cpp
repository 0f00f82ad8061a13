#include "schedule/attention_plan.h"

#include <algorithm>

#include "schedule/topology.h"

namespace softlane::detail {
namespace {

// With this many tasks each, workers finish within a few percent of each other.
constexpr int64_t kTasksPerWorker = 16;

// The most rows whose queries and outputs stay in L2 beside the keys that stream through it.
int64_t rows_in_cache(const AttentionProblem& problem, int64_t rows, int panel_rows) {
  if (rows <= panel_rows) return panel_rows;
  const int64_t panel_bytes =
      int64_t{sizeof(float)} * panel_rows * (problem.dim + problem.value_dim + 1);
  return std::clamp<int64_t>(l2_cache_bytes() / 2 / panel_bytes, 2, kMaxPanels) * panel_rows;
}

bool has_equal_lengths(const AttentionProblem& problem) {
  return !present(problem.key_lengths) && !present(problem.key_starts) &&
         !present(problem.query_starts);
}

// Joined KV heads share each block's overhead, and read a token-major or paged cache in long runs.
bool can_join_kv_heads(const AttentionProblem& problem, int lanes) {
  const auto has_runs = [](const Tensor& store) {
    return store.strides[1] == store.shape[3] || store.strides[2] == store.shape[3];
  };
  const auto is_shared = [](const Tensor& mask) { return !present(mask) || mask.strides[1] == 0; };
  const int64_t rows = problem.queries * problem.group();
  return rows > 0 && are_few_rows(rows, lanes) && !present(problem.query_starts) &&
         has_runs(problem.k) && has_runs(problem.v) && !present(problem.k_scale) &&
         !present(problem.v_scale) && is_shared(problem.mask) && is_shared(problem.block_mask);
}

// Whether a few keys of all heads lie together, and can be read in place.
bool suits_strips(const AttentionProblem& problem) {
  const auto suits = [&](const Tensor& store) {
    const bool paged = present(problem.page_table) || problem.pages != nullptr;
    return store.strides[3] == 1 && (store.strides[1] == store.shape[3] ||
                                     (paged && store.strides[1] == kStripKeys * store.shape[3]));
  };
  return suits(problem.k) && suits(problem.v) && problem.value_dim % kWidestLanes == 0;
}

// For how many KV heads one block fits in L2, beside the block before it and the one being fetched.
int64_t blocks_in_cache(const AttentionProblem& problem, bool in_strips) {
  const int64_t bytes = std::min<int64_t>(problem.keys, kBlockKeys) *
                        (problem.dim * element_size(problem.k.dtype) +
                         problem.value_dim * element_size(problem.v.dtype));
  // A strip is of K or of V alone.
  return l2_cache_bytes() / 5 * (in_strips ? 2 * kBlockKeys / kStripKeys : 1) /
         std::max<int64_t>(bytes, 1);
}

class Planner {
 public:
  Planner(const AttentionProblem& problem, int lanes, int workers)
      : problem_(problem), lanes_(lanes), panel_rows_(kPanelVectors * lanes), workers_(workers) {
    // Rows that share a block mask's row skip together, so such tasks hold one row of blocks.
    by_mask_blocks_ = present(problem.block_mask) && problem.queries >= problem.block_queries &&
                      problem.block_queries >= 2 * int64_t{lanes};
    task_heads_ = by_mask_blocks_ && problem.block_mask.strides[1] != 0 ? 1 : problem.group();
    kv_heads_ = can_join_kv_heads(problem, lanes) ? kv_heads_to_join() : 1;
    rows_ = problem.queries * task_heads_ * kv_heads_;
  }

  [[nodiscard]] AttentionPlan plan() const {
    const int64_t segments = ceil_div(problem_.keys, kSegmentKeys);
    const bool may_split = workers_ > 1 && segments > 1 && !present(problem_.weights);
    const bool joined = kv_heads_ > 1;
    int64_t rows = joined ? rows_ : largest_task();
    if (workers_ > 1 && !joined)
      rows = task_for_workers(rows, may_split && rows == rows_ ? segments : 1);
    const int64_t tasks = tasks_of(rows);
    const bool equal = has_equal_lengths(problem_) && rows == rows_;
    const bool split =
        may_split && tasks < kTasksPerWorker / 2 * workers_ && !(equal && tasks % workers_ == 0);
    return {workers_,
            task_heads_,
            kv_heads_,
            joined && kv_heads_ > blocks_in_cache(problem_, false),
            static_cast<int>(rows),
            tasks,
            split ? std::min(segments, ceil_div(kTasksPerWorker * workers_, tasks)) : 0};
  }

 private:
  // As many as fit a panel and the cache, and leave each worker as much as the next, or else enough
  // to balance.
  [[nodiscard]] int kv_heads_to_join() const {
    const bool equal = has_equal_lengths(problem_);
    const int64_t segments =
        equal && !present(problem_.weights) ? ceil_div(problem_.keys, kSegmentKeys) : 1;
    const int64_t most =
        std::min({problem_.kv_heads, kMaxPanelRows / (problem_.queries * task_heads_),
                  blocks_in_cache(problem_, suits_strips(problem_))});
    for (int64_t joined = most; joined > 1; --joined) {
      if (problem_.kv_heads % joined != 0) continue;
      const int64_t sets = problem_.kv_heads / joined;
      const int64_t tasks = problem_.batch * sets;
      if ((equal ? tasks : sets) % workers_ == 0 ||
          tasks * segments >= kTasksPerWorker / 2 * workers_) {
        return static_cast<int>(joined);
      }
    }
    return 1;
  }

  // At most this many; exactly, unless queries are packed.
  [[nodiscard]] int64_t tasks_of(int64_t task_rows) const {
    const int64_t tiles = present(problem_.query_starts)
                              ? std::min(rows_ / task_rows + problem_.batch, rows_)
                              : ceil_div(rows_, task_rows) * problem_.batch;
    return tiles * (problem_.heads / (task_heads_ * kv_heads_));
  }

  [[nodiscard]] int64_t largest_task() const {
    const int64_t most = rows_in_cache(problem_, rows_, panel_rows_);
    if (by_mask_blocks_) {
      int64_t rows = problem_.block_queries * task_heads_;
      while (rows > most && rows % 2 == 0) rows /= 2;
      if (rows <= most) return rows;
    }
    return std::min(rows_, round_up(ceil_div(rows_, ceil_div(rows_, most)), panel_rows_));
  }

  // The task size that ends soonest, if each task is shared out in `pieces`.
  [[nodiscard]] int64_t task_for_workers(int64_t largest, int64_t pieces) const {
    const auto duration = [&](int64_t rows) {
      const double rounds = static_cast<double>(ceil_div(tasks_of(rows) * pieces, workers_));
      // Each task reads the keys anew, and uneven tasks leave workers idle for part of the last.
      const double idle = rows == rows_ ? 0 : 0.5;
      return (rounds + idle) * (static_cast<double>(rows) + lanes_ / 2.0);
    };
    int64_t best = largest;
    for (int64_t rows = largest; tasks_of(rows) * pieces < kTasksPerWorker * workers_;) {
      const int64_t step = rows > panel_rows_ ? panel_rows_ : lanes_;
      rows = (rows - 1) / step * step;
      if (rows == 0) break;
      if (duration(rows) < duration(best)) best = rows;
    }
    return best;
  }

  const AttentionProblem& problem_;
  int lanes_;
  int panel_rows_;
  int workers_;
  bool by_mask_blocks_;
  int64_t task_heads_;
  int kv_heads_;
  int64_t rows_;  // of one sequence (or of all, if packed) and one set of heads
};

}  // namespace

double attention_cycles(const AttentionProblem& problem, int lanes, int64_t queries, int64_t keys) {
  // Reading a key costs about as much as using it for two more rows, and the softmax as 16 more
  // elements of a head.
  const double rows = static_cast<double>(queries) * static_cast<double>(problem.heads) +
                      2 * static_cast<double>(problem.kv_heads);
  const int64_t seen =
      std::min(keys, problem.window_left + problem.window_right + 1 + problem.global_tokens);
  return rows * static_cast<double>((seen + 8) * (problem.dim + problem.value_dim + 16)) /
         (2 * lanes);
}

AttentionPlan plan_attention(const AttentionProblem& problem, const Execution& execution,
                             int lanes) {
  const double cycles = static_cast<double>(problem.q.shape[0]) *
                        attention_cycles(problem, lanes, problem.queries, problem.keys);
  return Planner(problem, lanes, workers_for(execution, cycles, SOFTLANE_MAX_THREADS)).plan();
}

int64_t AttentionTasks::index_size(const AttentionProblem& problem) {
  return present(problem.query_starts) ? problem.batch : 0;
}

AttentionTasks::AttentionTasks(const AttentionProblem& problem, const AttentionPlan& plan,
                               int64_t* index)
    : problem_(problem),
      plan_(plan),
      head_sets_(problem.heads / (plan.task_heads * plan.task_kv_heads)),
      first_tiles_(index) {
  if (!present(problem.query_starts)) tiles_ = problem.batch * tiles_of(problem.queries);
  for (int64_t sequence = 0; sequence < index_size(problem); ++sequence) {
    index[sequence] = tiles_;
    tiles_ += tiles_of(problem.sequence(sequence).queries);
  }
}

int64_t AttentionTasks::tiles_of(int64_t queries) const {
  return ceil_div(rows_of(queries), plan_.task_rows);
}

AttentionTask AttentionTasks::at(int64_t number) const {
  int64_t index = 0;
  if (present(problem_.query_starts)) {
    const int64_t* after =
        std::upper_bound(first_tiles_, first_tiles_ + problem_.batch, number / head_sets_);
    index = after - first_tiles_ - 1;
    number -= first_tiles_[index] * head_sets_;
  } else {
    index = number / (count() / problem_.batch);
    number %= count() / problem_.batch;
  }
  const Sequence sequence = problem_.sequence(index);
  const int64_t tiles = tiles_of(sequence.queries);
  // A head's tiles in a row keep its keys in cache. But causal work grows with the row, so where
  // heads are few for the workers, all the heaviest tiles go first. Either way the lightest go
  // last.
  const bool by_head = head_sets_ >= 2 * int64_t{plan_.workers} || plan_.workers == 1;
  const int64_t head_set = by_head ? number / tiles : number % head_sets_;
  int64_t tile = by_head ? number % tiles : number / head_sets_;
  if (problem_.causal) tile = tiles - 1 - tile;
  const int64_t first_row = tile * plan_.task_rows;
  const int64_t rows = std::min<int64_t>(plan_.task_rows, rows_of(sequence.queries) - first_row);
  const int64_t first_head = head_set * plan_.task_heads * plan_.task_kv_heads;
  return {sequence,  first_head / problem_.group(), first_head,          plan_.task_heads,
          first_row, static_cast<int>(rows),        plan_.task_kv_heads, plan_.in_strips};
}

}  // namespace softlane::detail
