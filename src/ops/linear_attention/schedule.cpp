#include "ops/linear_attention/schedule.h"

#include <algorithm>

#include "core/element.h"
#include "dispatch/kernels.h"
#include "tuning/tuning.h"

namespace softlane::detail {
namespace {

struct Plan {
  Plan(const LinearProblem& problem, const Execution& execution)
      : state_floats(LinearHeadState::floats(problem.dim(), problem.value_dim())) {
    if (!problem.has_state && element_count(problem.out) == 0) return;
    heads = problem.batch() * problem.kv_heads();
    const double rows = static_cast<double>(problem.keys()) +
                        static_cast<double>(problem.group() * problem.queries());
    const double cycles = static_cast<double>(heads) * (rows + 8) * state_floats / 16;
    // Each part sums the keys before it anew, so parts only serve to use idle workers. They cannot
    // share the caller's state.
    const int64_t fewest = kTuning.of(execution.isa).linear_attention.fewest_queries_per_part;
    const int64_t most_parts =
        problem.has_state ? 1 : std::max<int64_t>(1, problem.queries() / fewest);
    workers = workers_for(execution, cycles, heads * most_parts);
    parts = std::clamp<int64_t>(workers / std::max<int64_t>(heads, 1), 1, most_parts);

    Arena arena;
    const LinearScratch measured(arena, problem.dim(), problem.value_dim());
    arena.take<float>(problem.has_state ? 0 : state_floats);
    worker_bytes = arena.used();
  }

  int64_t state_floats;
  int64_t heads = 0;
  int64_t parts = 1;
  int workers = 1;
  int64_t worker_bytes = 0;
};

}  // namespace

int64_t linear_attention_arena_bytes(const LinearProblem& problem, const Execution& execution) {
  const Plan plan(problem, execution);
  return plan.workers * plan.worker_bytes;
}

void run_linear_attention(const LinearProblem& problem, LinearHistory history,
                          const Execution& execution, Arena arena) {
  const Plan plan(problem, execution);
  const auto attend = kernels_for<LinearKernels>(execution.isa).attend;
  std::byte* memory = arena.take<std::byte>(plan.workers * plan.worker_bytes);
  const int64_t part_queries = round_up(ceil_div(problem.queries(), plan.parts), kChunkTokens);

  run_tasks(execution, plan.workers, plan.heads * plan.parts, [&](int64_t index, int worker) {
    const int64_t head = index / plan.parts;
    const int64_t kv_head = head % problem.kv_heads();
    const int64_t first = std::min(index % plan.parts * part_queries, problem.queries());
    const Tensor& decay = problem.decay;
    const LinearTask task{
        .sequence = head / problem.kv_heads(),
        .kv_head = kv_head,
        .first_query = first,
        .end_query = std::min(first + part_queries, problem.queries()),
        .earlier_tokens = history.tokens,
        .decay = present(decay) ? static_cast<float>(load_element(decay, offset_of(decay, kv_head)))
                                : 1.0F};

    Arena own(memory + worker * plan.worker_bytes);
    const LinearScratch scratch(own, problem.dim(), problem.value_dim());
    float* state = nullptr;
    if (problem.has_state) {
      state = history.heads + head * plan.state_floats;
    } else {
      state = own.take<float>(plan.state_floats);
      std::fill_n(state, plan.state_floats, 0.0F);
    }
    attend(problem, task, LinearHeadState(state, problem.dim(), problem.value_dim()), scratch);
  });
}

}  // namespace softlane::detail
