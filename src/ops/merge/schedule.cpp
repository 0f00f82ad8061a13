// Cuts a merge into runs of rows.
#include "ops/merge/schedule.h"

#include <algorithm>

#include "core/worker_floats.h"
#include "dispatch/kernels.h"
#include "ops/merge/kernels.h"
#include "tuning/tuning.h"

namespace softlane::detail {
namespace {

class MergePlan {
 public:
  MergePlan(const MergeProblem& problem, const Tuning& tuning)
      : problem_(problem),
        tuning_(tuning.merge),
        line_(round_up(std::max<int64_t>(problem.value_dim(), 1), kMergePadding)) {
    // The last leading axis, unless it is short and another is longer, as the heads are in decode.
    const int64_t* shape = problem.out.shape;
    const int64_t few_rows = tuning.row_grid.few_rows;
    for (int axis = problem.leading_axes() - 1; axis >= 0 && length_ < few_rows; --axis) {
      if (shape[axis] <= length_) continue;
      axis_ = axis;
      length_ = shape[axis];
    }
    tile_rows_ =
        std::clamp<int64_t>(tuning_.tile_elements / line_, 1, std::min(length_, kMergeMaxRows));
  }

  [[nodiscard]] int64_t tiles() const {
    return problem_.rows() / length_ * ceil_div(length_, tile_rows_);
  }

  [[nodiscard]] MergeTile tile(int64_t number) const {
    MergeTile tile{.leading_axes = problem_.leading_axes(), .axis = axis_};
    for (int axis = tile.leading_axes - 1; axis >= 0; --axis) {
      const int64_t step = axis == axis_ ? tile_rows_ : 1;
      const int64_t steps = ceil_div(problem_.out.shape[axis], step);
      tile.first[axis] = number % steps * step;
      number /= steps;
    }
    tile.rows = std::min(tile_rows_, length_ - tile.first[axis_]);
    return tile;
  }

  [[nodiscard]] WorkerFloats scratch(const Execution& execution) const {
    const double cycles =
        tuning_.cycles_per_element * problem_.rows() * line_ * (problem_.lses.size() + 1);
    return {workers_for(execution, cycles, tiles()), 2 * tile_rows_ * line_};
  }

 private:
  const MergeProblem& problem_;
  const MergeTuning& tuning_;
  int64_t line_;
  int axis_ = 0;
  int64_t length_ = 1;
  int64_t tile_rows_ = 1;
};

}  // namespace

int64_t merge_arena_bytes(const MergeProblem& problem, const Execution& execution) {
  if (problem.writes_nothing()) return 0;
  return MergePlan(problem, kTuning.of(execution.isa)).scratch(execution).bytes();
}

void run_merge(const MergeProblem& problem, const Execution& execution) {
  if (problem.writes_nothing()) return;
  const auto& kernels = kernels_for<MergeKernels>(execution.isa);
  const MergePlan plan(problem, kTuning.of(execution.isa));
  const WorkerFloats scratch = plan.scratch(execution);
  const Workspace workspace(execution, scratch.bytes());
  scratch.run(execution, workspace.arena(), plan.tiles(),
              [&](int64_t task, float* spare) { kernels.merge(problem, plan.tile(task), spare); });
}

}  // namespace softlane::detail
