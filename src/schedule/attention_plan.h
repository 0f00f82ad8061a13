// How an attention call is cut into tasks. The plan follows from shapes alone, so that the
// workspace can be sized before the lengths are known.
#pragma once

#include "kernels/attention/kernels.h"
#include "schedule/execution.h"

namespace softlane::detail {

struct AttentionPlan {
  int workers;
  int64_t task_heads;  // the heads that lie side by side in a task: 1, or a whole group
  int task_kv_heads;
  bool in_strips;
  int task_rows;  // the most rows in a task
  int64_t max_tasks;
  // With too few tasks for the workers, each task's key segments are shared out too. They are taken
  // this many at a time, which bounds the memory for their results. 0 if tasks stay whole.
  int64_t segments_per_wave;
};

// A rough cost, in cycles, of `queries` by `keys` for all heads.
double attention_cycles(const AttentionProblem& problem, int lanes, int64_t queries, int64_t keys);

AttentionPlan plan_attention(const AttentionProblem& problem, const Execution& execution,
                             int lanes);

// A plan's tasks for the sequences' real lengths, in the order in which to hand them out.
class AttentionTasks {
 public:
  // The int64s of memory that the constructor needs.
  static int64_t index_size(const AttentionProblem& problem);

  AttentionTasks(const AttentionProblem& problem, const AttentionPlan& plan, int64_t* index);

  [[nodiscard]] int64_t count() const { return tiles_ * head_sets_; }
  [[nodiscard]] AttentionTask at(int64_t number) const;

 private:
  [[nodiscard]] int64_t rows_of(int64_t queries) const {
    return queries * plan_.task_heads * plan_.task_kv_heads;
  }
  [[nodiscard]] int64_t tiles_of(int64_t queries) const;

  const AttentionProblem& problem_;
  const AttentionPlan& plan_;
  int64_t head_sets_;
  int64_t tiles_ = 0;     // runs of task_rows rows, in all sequences, for one set of heads
  int64_t* first_tiles_;  // for packed queries, each sequence's first tile
};

}  // namespace softlane::detail
