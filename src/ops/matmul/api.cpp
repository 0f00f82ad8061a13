#include "ops/matmul/api.h"

#include "core/check_memory.h"
#include "core/check_tensor.h"
#include "core/entry.h"
#include "core/query_workspace.h"
#include "ops/matmul/reference.h"
#include "softlane/matmul.h"

struct softlane_packed_matrix {
  softlane::detail::PackedMatrix matrix;
};

namespace softlane::detail {
namespace {

const char* name_of_b(const MatmulProblem& problem) {
  return problem.b_is_packed ? "packed_b" : "b";
}

MatmulProblem check_shapes(const softlane_matmul_args& args, const Execution& execution) {
  const Types floats = float_types(execution);
  const bool packed = args.packed_b != nullptr;
  if (packed && check_optional("b", args.b, floats)) fail("packed_b", "does not combine with b");
  const MatmulProblem problem{args.a, packed ? args.packed_b->matrix.tensor() : args.b, args.bias,
                              args.out, packed};
  const Tensor& a = problem.a;
  check_tensor("a", a, floats, 1);
  check_tensor(name_of_b(problem), problem.b, floats, 2, 2);
  if (a.shape[a.rank - 1] != problem.inner()) {
    fail(name_of_b(problem), "its shape ", shape_text(shape_of(problem.b)),
         " needs a row for each column of a, whose shape is ", shape_text(shape_of(a)));
  }
  if (check_optional("bias", args.bias, floats, 1, 1) && args.bias.shape[0] != problem.columns()) {
    fail("bias", "its shape ", shape_text(shape_of(args.bias)),
         " needs an element for each column of b, whose shape is ",
         shape_text(shape_of(problem.b)));
  }
  check_tensor("out", args.out, floats, 1);
  Tensor product = a;
  product.shape[a.rank - 1] = problem.columns();
  check_shape("out", args.out, shape_of(product));
  return problem;
}

}  // namespace

void multiply_matrices(const MatmulProblem& problem, const Execution& execution) {
  if (execution.isa == SOFTLANE_ISA_REFERENCE) return reference::matmul(problem, execution);
  run_matmul(problem, execution);
}

}  // namespace softlane::detail

using namespace softlane::detail;

softlane_status softlane_packed_matrix_create(const softlane_tensor* b,
                                              const softlane_context* context,
                                              softlane_packed_matrix** packed) {
  return guarded([&] {
    softlane_packed_matrix*& result = require_pointer("packed", packed);
    const Execution execution = read_context(context);
    check_tensor("b", require_pointer("b", b), float_types(execution), 2, 2);
    check_memory({{"b", *b}}, {}, execution);
    result = new softlane_packed_matrix{PackedMatrix(*b, execution)};
  });
}

void softlane_packed_matrix_destroy(softlane_packed_matrix* packed) { delete packed; }

softlane_status softlane_matmul(const softlane_matmul_args* args, const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    const MatmulProblem problem = check_shapes(read_struct("args", args), execution);
    check_memory({{"a", problem.a}, {name_of_b(problem), problem.b}, {"bias", problem.bias}},
                 {{"out", problem.out}}, execution);
    multiply_matrices(problem, execution);
  });
}

softlane_status softlane_matmul_workspace_size(const softlane_matmul_args* args,
                                               const softlane_context* context, size_t* bytes) {
  return query_workspace(context, bytes, matmul_arena_bytes, [&](const Execution& execution) {
    return check_shapes(read_struct("args", args), execution);
  });
}
