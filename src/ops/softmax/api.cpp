#include "softlane/softmax.h"

#include <algorithm>

#include "core/check_memory.h"
#include "core/check_tensor.h"
#include "core/entry.h"
#include "core/query_workspace.h"
#include "ops/softmax/gradient_schedule.h"
#include "ops/softmax/reference.h"
#include "ops/softmax/schedule.h"

namespace softlane::detail {
namespace {

// Rounding a score to f32 could lose its distance from the maximum, so f64 is read as it is.
Types score_types(const Execution& execution) {
  return float_types(execution) | type_bit(SOFTLANE_F64);
}

// A tensor with no axes is one row of one element.
void add_missing_axis(Tensor& tensor) {
  if (tensor.rank == 0 && present(tensor)) tensor = with_rank(tensor, 1);
}

// Everything but x, which the backward pass does not use. `shaped` has been checked.
SoftmaxProblem check_options(const softlane_softmax_args& args, const char* name,
                             const Tensor& shaped, const Execution& execution) {
  const int32_t axis = is_set(args.axis, args.has_axis) ? args.axis : -1;
  const int32_t rank = std::max(shaped.rank, 1);
  check_range("axis", axis, -rank, rank - 1);
  const float scale = is_set(args.scale, args.has_scale) ? args.scale : 1;
  check_finite("scale", scale);
  SoftmaxProblem problem{.out = args.out,
                         .axis = axis < 0 ? axis + rank : axis,
                         .options = {scale, args.log != 0, args.mask_true_hides != 0}};
  if (shaped.rank > 0 && shaped.shape[problem.axis] > SOFTLANE_MAX_SOFTMAX_WIDTH) {
    fail(name, "its rows are ", shaped.shape[problem.axis], " wide, but the limit is ",
         SOFTLANE_MAX_SOFTMAX_WIDTH);
  }
  if (check_optional("mask", args.mask, score_types(execution) | type_bit(SOFTLANE_BOOL))) {
    problem.mask = broadcast_to("mask", args.mask, shape_of(shaped));
  }
  if (problem.options.mask_true_hides && args.mask.dtype != SOFTLANE_BOOL) {
    fail("mask_true_hides", "needs a bool mask");
  }
  return problem;
}

SoftmaxProblem check_shapes(const softlane_softmax_args& args, const Execution& execution) {
  check_tensor("x", args.x, score_types(execution));
  SoftmaxProblem problem = check_options(args, "x", args.x, execution);
  check_tensor("out", args.out, float_types(execution));
  check_shape("out", args.out, shape_of(args.x));
  problem.x = args.x;
  for (Tensor* tensor : {&problem.x, &problem.mask, &problem.out}) add_missing_axis(*tensor);
  return problem;
}

SoftmaxBackwardProblem check_shapes(const softlane_softmax_backward_args& args,
                                    const Execution& execution) {
  const softlane_softmax_args forward = read_struct("forward", args.forward);
  check_tensor("out", forward.out, float_types(execution));
  const SoftmaxProblem checked = check_options(forward, "out", forward.out, execution);
  check_tensor("grad_out", args.grad_out, float_types(execution));
  check_shape("grad_out", args.grad_out, shape_of(forward.out));
  check_tensor("grad_x", args.grad_x, float_types(execution));
  check_shape("grad_x", args.grad_x, shape_of(forward.out));
  SoftmaxBackwardProblem problem{checked, args.grad_out, args.grad_x};
  for (Tensor* tensor :
       {&problem.forward.mask, &problem.forward.out, &problem.grad_out, &problem.grad_x}) {
    add_missing_axis(*tensor);
  }
  return problem;
}

JacobianProblem check_shapes(const softlane_softmax_jacobian_args& args,
                             const Execution& execution) {
  check_tensor("y", args.y, float_types(execution), 1, SOFTLANE_MAX_RANK - 1);
  const JacobianProblem problem{args.y, args.out};
  if (problem.width() > SOFTLANE_MAX_JACOBIAN_WIDTH) {
    fail("y", "its rows are ", problem.width(), " wide, but the limit is ",
         SOFTLANE_MAX_JACOBIAN_WIDTH);
  }
  check_tensor("out", args.out, float_types(execution));
  Tensor squares = args.y;
  squares.shape[squares.rank++] = problem.width();
  check_shape("out", args.out, shape_of(squares));
  return problem;
}

}  // namespace
}  // namespace softlane::detail

using namespace softlane::detail;

softlane_status softlane_softmax(const softlane_softmax_args* args,
                                 const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    const SoftmaxProblem problem = check_shapes(read_struct("args", args), execution);
    check_memory({{"x", problem.x}, {"mask", problem.mask}}, {{"out", problem.out, &problem.x}},
                 execution);
    if (execution.isa == SOFTLANE_ISA_REFERENCE) return reference::softmax(problem, execution);
    run_softmax(problem, execution);
  });
}

softlane_status softlane_softmax_workspace_size(const softlane_softmax_args* args,
                                                const softlane_context* context, size_t* bytes) {
  return query_workspace(context, bytes, softmax_arena_bytes, [&](const Execution& execution) {
    return check_shapes(read_struct("args", args), execution);
  });
}

softlane_status softlane_softmax_backward(const softlane_softmax_backward_args* args,
                                          const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    const SoftmaxBackwardProblem problem = check_shapes(read_struct("args", args), execution);
    check_memory({{"out", problem.forward.out},
                  {"mask", problem.forward.mask},
                  {"grad_out", problem.grad_out}},
                 {{"grad_x", problem.grad_x, &problem.grad_out}}, execution);
    if (execution.isa == SOFTLANE_ISA_REFERENCE)
      return reference::softmax_backward(problem, execution);
    run_softmax_backward(problem, execution);
  });
}

softlane_status softlane_softmax_backward_workspace_size(const softlane_softmax_backward_args* args,
                                                         const softlane_context* context,
                                                         size_t* bytes) {
  return query_workspace(context, bytes, softmax_backward_arena_bytes,
                         [&](const Execution& execution) {
                           return check_shapes(read_struct("args", args), execution);
                         });
}

softlane_status softlane_softmax_jacobian(const softlane_softmax_jacobian_args* args,
                                          const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    const JacobianProblem problem = check_shapes(read_struct("args", args), execution);
    check_memory({{"y", problem.y}}, {{"out", problem.out}}, execution);
    if (execution.isa == SOFTLANE_ISA_REFERENCE)
      return reference::softmax_jacobian(problem, execution);
    run_jacobian(problem, execution);
  });
}

softlane_status softlane_softmax_jacobian_workspace_size(const softlane_softmax_jacobian_args* args,
                                                         const softlane_context* context,
                                                         size_t* bytes) {
  return query_workspace(context, bytes, jacobian_arena_bytes, [&](const Execution& execution) {
    return check_shapes(read_struct("args", args), execution);
  });
}
