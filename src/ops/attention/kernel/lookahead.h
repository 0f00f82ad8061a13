// Decides which memory the prefetcher brings in while a task works on a block.
#pragma once

#include "ops/attention/kernel/prefetch.h"
#include "ops/attention/kernel/stored_block.h"

SOFTLANE_BEGIN_ISA

class Lookahead {
 public:
  Lookahead(const AttentionProblem& problem, const AttentionTask& task, const AttentionTask* next,
            Prefetcher& prefetcher)
      : problem_(problem), task_(task), next_task_(next), prefetcher_(prefetcher) {}

  // Queues the block after this one. A task that goes in strips stays only a strip ahead.
  void queue_keys(const Sight& sight, int64_t block, KeyRange range) const {
    if (task_.in_strips) {
      queue_strips(task_, problem_.k, block, {range.first_strip(kStripKeys).end, range.end});
      queue_strips(task_, problem_.v, block, range);
    }
    if (queue_first_visible(task_, sight, block + kBlockKeys) || next_task_ == nullptr) return;
    const Rows rows(*next_task_);
    queue_first_visible(*next_task_, Sight(problem_, rows), 0);
  }

  // Queues this task's output and the next task's queries.
  void queue_rows() const {
    const AttentionTask& next = next_task_ != nullptr ? *next_task_ : task_;
    const int64_t queries = ceil_div(std::max(task_.rows, next.rows), task_.heads);
    const auto rows_of = [&](const Tensor& tensor, const AttentionTask& task, int64_t head) {
      const int64_t offset = offset_of(tensor, task.sequence.index, task.first_head + head,
                                       task.sequence.first_query + task.first_row / task.heads);
      return Stream::of(tensor, address(tensor, offset), queries);
    };
    for (int64_t head = 0; head < task_.heads; ++head) {
      prefetcher_.add(rows_of(problem_.out, task_, head), rows_of(problem_.q, next, head));
    }
  }

 private:
  using Stream = Prefetcher::Stream;

  // K and V tend to be aligned alike. Where V goes on past the block, it is fetched this much
  // further ahead, so that the two do not enter a new page of memory at the same time.
  static constexpr int kLead = 34 * kCacheLine;

  // Returns whether the task has a visible block from `from` on.
  bool queue_first_visible(const AttentionTask& task, const Sight& sight, int64_t from) const {
    const int64_t block = sight.next_block(from, sight.end());
    if (block >= sight.end()) return false;
    const KeyRange range = KeyRange::around(sight.at_most(block));
    if (task.in_strips) {
      queue_strips(task, problem_.k, block, range.first_strip(kStripKeys));
      return true;
    }
    for_each_run(problem_, task, problem_.k, block, range,
                 [&](const std::byte* keys, int first, int count) {
                   const KeyRun values =
                       problem_.locate(problem_.v, task.sequence, task.kv_head, block + first);
                   Stream of_v = Stream::of(problem_.v, values.data, count, task.kv_heads);
                   if (values.keys > count && of_v.row_bytes >= Prefetcher::kLongRun)
                     of_v.first += kLead;
                   prefetcher_.add(Stream::of(problem_.k, keys, count, task.kv_heads), of_v);
                 });
    return true;
  }

  void queue_strips(const AttentionTask& task, const Tensor& store, int64_t block,
                    KeyRange range) const {
    range.for_each_strip(kStripKeys, [&](KeyRange strip) {
      for_each_run(problem_, task, store, block, strip, [&](const std::byte* run, int, int count) {
        prefetcher_.add(Stream::of(store, run, count, task.kv_heads));
      });
    });
  }

  const AttentionProblem& problem_;
  const AttentionTask& task_;
  const AttentionTask* next_task_;
  Prefetcher& prefetcher_;
};

SOFTLANE_END_ISA
