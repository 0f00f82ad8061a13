// Cuts softmax's derivatives into runs of rows.
#include "ops/softmax/gradient_schedule.h"

#include <algorithm>

#include "core/row_grid.h"
#include "core/worker_floats.h"
#include "dispatch/kernels.h"
#include "ops/softmax/gradient_kernels.h"
#include "tuning/tuning.h"

namespace softlane::detail {
namespace {

const SoftmaxGradientTuning& tuning_of(const Execution& execution) {
  return kTuning.of(execution.isa).softmax_gradients;
}

int64_t backward_tile_rows(const Execution& execution, int64_t width, bool adjacent) {
  const SoftmaxGradientTuning& tuning = tuning_of(execution);
  return std::clamp(tuning.tile_elements / round_up(width, kBackwardSumLanes),
                    adjacent ? tuning.adjacent_rows : 1, kBackwardMaxRows);
}

WorkerFloats backward_scratch(const SoftmaxBackwardProblem& problem, const Execution& execution) {
  const int64_t elements = element_count(problem.grad_x);
  const int64_t width = problem.forward.width();
  const int64_t rows = elements / width;
  return {workers_for(execution, tuning_of(execution).cycles_per_element * elements, rows),
          3 * std::min(rows, backward_tile_rows(execution, width, true)) * backward_line(width)};
}

WorkerFloats jacobian_scratch(const JacobianProblem& problem, const Execution& execution) {
  return {
      workers_for(execution, tuning_of(execution).cycles_per_element * element_count(problem.out),
                  element_count(problem.y)),
      2 * round_up(problem.width(), kBackwardSumLanes)};
}

}  // namespace

int64_t softmax_backward_arena_bytes(const SoftmaxBackwardProblem& problem,
                                     const Execution& execution) {
  return element_count(problem.grad_x) == 0 ? 0 : backward_scratch(problem, execution).bytes();
}

void run_softmax_backward(const SoftmaxBackwardProblem& problem, const Execution& execution) {
  if (element_count(problem.grad_x) == 0) return;
  const auto& kernels = kernels_for<SoftmaxGradientKernels>(execution.isa);
  const WorkerFloats scratch = backward_scratch(problem, execution);
  const Workspace workspace(execution, scratch.bytes());

  const SoftmaxProblem& forward = problem.forward;
  const RowGrid grid({&forward.out, &forward.mask, &problem.grad_out, &problem.grad_x},
                     forward.axis);
  const int64_t width = forward.width();
  const int64_t tile_rows =
      backward_tile_rows(execution, width, grid.view(0, 0).has_adjacent_rows());
  const int64_t tiles = tile_count(grid, tile_rows);
  const int64_t per_task = ceil_div(tuning_of(execution).task_elements, tile_rows * width);
  scratch.run(execution, workspace.arena(), ceil_div(tiles, per_task),
              [&](int64_t task, float* spare) {
                const auto run_tile = [&](int64_t sheet, int64_t row, int64_t rows) {
                  kernels.backward({grid.view(0, sheet).from(row), grid.view(1, sheet).from(row),
                                    grid.view(2, sheet).from(row), grid.view(3, sheet).from(row),
                                    rows, width, forward.options},
                                   spare);
                };
                for_each_tile(grid, tile_rows, task * per_task,
                              std::min((task + 1) * per_task, tiles), run_tile);
              });
}

int64_t jacobian_arena_bytes(const JacobianProblem& problem, const Execution& execution) {
  return element_count(problem.y) == 0 ? 0 : jacobian_scratch(problem, execution).bytes();
}

void run_jacobian(const JacobianProblem& problem, const Execution& execution) {
  if (element_count(problem.y) == 0) return;
  const auto& kernels = kernels_for<SoftmaxGradientKernels>(execution.isa);
  const WorkerFloats scratch = jacobian_scratch(problem, execution);
  const Workspace workspace(execution, scratch.bytes());

  // The rows of all the matrices are numbered through, and a task takes a run of them.
  const Tensor& y = problem.y;
  const Tensor& out = problem.out;
  const int leading = y.rank - 1;
  const int64_t width = problem.width();
  const int64_t rows = element_count(y);
  const int64_t per_task = tuning_of(execution).task_elements / width;
  scratch.run(
      execution, workspace.arena(), ceil_div(rows, per_task), [&](int64_t task, float* spare) {
        const int64_t begin = task * per_task;
        const int64_t end = std::min(begin + per_task, rows);
        for (int64_t matrix = begin / width; matrix * width < end; ++matrix) {
          kernels.jacobian(
              {address(y, offset_of_flat(y, leading, matrix)), y.dtype, 0, y.strides[leading]},
              width, std::max<int64_t>(begin - matrix * width, 0),
              std::min(end - matrix * width, width),
              {address(out, offset_of_flat(out, leading, matrix)), out.dtype, out.strides[leading],
               out.strides[leading + 1]},
              spare);
        }
      });
}

}  // namespace softlane::detail
