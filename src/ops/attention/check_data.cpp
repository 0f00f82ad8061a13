// The checks on an attention call that need its tensors' addresses and contents.
#include <cmath>

#include "core/check_memory.h"
#include "core/element.h"
#include "core/error.h"
#include "ops/attention/api.h"

namespace softlane::detail {
namespace {

void check_starts(const char* name, const Tensor& starts, int64_t total, int64_t longest) {
  if (!present(starts)) return;
  int64_t start = load_index(starts, 0);
  if (start != 0) fail(name, "sequence 0 must start at 0, not at ", start);
  for (int64_t index = 0; index + 1 < starts.shape[0]; ++index) {
    const int64_t end = load_index(starts, offset_of(starts, index + 1));
    if (end < start || end > total) {
      fail(name, "sequence ", index, " runs from ", start, " to ", end, " of ", total, " tokens");
    }
    if (end - start > longest) {
      fail(name, "sequence ", index, " has ", end - start, " tokens, but at most ", longest,
           " fit");
    }
    start = end;
  }
  if (start != total) fail(name, "its last entry is ", start, ", but must be ", total);
}

void check_each_sequence(const char* name, const Tensor& list, int64_t lowest, int64_t highest) {
  for (int64_t index = 0; present(list) && index < list.shape[0]; ++index) {
    const int64_t value = load_index(list, offset_of(list, index));
    if (value < lowest || value > highest) {
      fail(name, "sequence ", index, " has ", value, ", which is not from ", lowest, " to ",
           highest);
    }
  }
}

// Whether the window leaves any query of the sequence a key from `begin` to `end`.
bool is_in_window(const AttentionProblem& problem, const Sequence& sequence, int64_t begin,
                  int64_t end) {
  const int64_t last_position = sequence.first_position + sequence.queries - 1;
  return begin < problem.global_tokens || (end > sequence.first_position - problem.window_left &&
                                           begin <= last_position + problem.window_right);
}

// Entries past a sequence's length are never used, and may hold anything.
void check_page_table(const AttentionProblem& problem) {
  const Tensor& table = problem.page_table;
  const int64_t size = problem.k.shape[2];
  for (int64_t index = 0; present(table) && index < problem.batch; ++index) {
    const Sequence sequence = problem.sequence(index);
    for (int64_t entry = 0; entry * size < sequence.keys; ++entry) {
      const int64_t page = load_index(table, offset_of(table, index, entry));
      if (page >= problem.k.shape[0] ||
          (page < 0 && is_in_window(problem, sequence, entry * size, (entry + 1) * size))) {
        fail("page_table", "sequence ", index, " has page ", page, " at entry ", entry,
             ", but k has ", problem.k.shape[0], " pages");
      }
    }
  }
}

void check_key_rows(const AttentionProblem& problem) {
  const Tensor& rows = problem.key_rows;
  for (int64_t index = 0; present(rows) && index < problem.batch; ++index) {
    for (int64_t key = 0, keys = problem.sequence(index).keys; key < keys; ++key) {
      const int64_t row = load_index(rows, offset_of(rows, index, key));
      if (row < problem.k.shape[2]) continue;
      fail("key_rows", "sequence ", index, " has row ", row, " at entry ", key, ", but k has ",
           problem.k.shape[2], " tokens");
    }
  }
}

// `tensor` has a column for each `step` keys.
void check_width(const char* name, const Tensor& tensor, int64_t step,
                 const AttentionProblem& problem) {
  if (!present(tensor) || tensor.shape[3] >= ceil_div(problem.keys, step)) return;
  for (int64_t index = 0; index < problem.batch; ++index) {
    const int64_t keys = problem.sequence(index).keys;
    if (tensor.shape[3] >= ceil_div(keys, step)) continue;
    fail(name, "its last axis of ", tensor.shape[3], " does not cover the ", keys,
         " keys of sequence ", index);
  }
}

void check_each_head(const char* name, const Tensor& values, bool may_be_minus_infinity) {
  for (int64_t i = 0; present(values) && i < element_count(values); ++i) {
    const double value = load_element(values, offset_of_flat(values, 2, i));
    if (std::isfinite(value) || (may_be_minus_infinity && value < 0)) continue;
    fail(name, "must be finite, but is ", value, " for head ", i % values.shape[1]);
  }
}

}  // namespace

void check_attention_data(const AttentionProblem& problem, const Execution& execution) {
  check_memory({{"q", problem.q},
                {"k", problem.k},
                {"v", problem.v},
                {"mask", problem.mask},
                {"block_mask", problem.block_mask},
                {"alibi", problem.alibi},
                {"sinks", problem.sinks},
                {"k_scale", problem.k_scale},
                {"v_scale", problem.v_scale},
                {"key_lengths", problem.key_lengths},
                {"query_offsets", problem.query_offsets},
                {"page_table", problem.page_table},
                {"query_starts", problem.query_starts},
                {"key_starts", problem.key_starts},
                {"key_rows", problem.key_rows},
                {"mask_slopes", problem.mask_slopes},
                {"mask_tiles", problem.mask_tiles}},
               {{"out", problem.out}, {"lse", problem.lse}, {"weights", problem.weights}},
               execution);
  check_starts("query_starts", problem.query_starts, problem.queries, problem.queries);
  check_starts("key_starts", problem.key_starts, problem.k.shape[2], problem.keys);
  check_each_sequence("key_lengths", problem.key_lengths, 0, problem.keys);
  check_each_sequence("query_offsets", problem.query_offsets, -kMaxPosition, kMaxPosition);
  check_page_table(problem);
  check_key_rows(problem);
  check_width("mask", problem.mask, 1, problem);
  check_width("block_mask", problem.block_mask, problem.block_keys, problem);
  check_width("weights", problem.weights, 1, problem);
  check_each_head("mask_slopes", problem.mask_slopes, false);
  check_each_head("alibi", problem.alibi, false);
  check_each_head("sinks", problem.sinks, true);
}

}  // namespace softlane::detail
