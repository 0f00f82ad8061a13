// Softmax on each workload beside memcpy, what its options cost, and its derivatives.
#include <limits>

#include "harness.h"
#include "measure/kept_workspace.h"

namespace softlane::bench {
namespace {

Call call_of(const SoftmaxProblem& problem, Isa isa, const Buffer& mask = {}, int32_t threads = 1) {
  softlane_softmax_args args = problem.args;
  args.mask = mask;
  const KeptWorkspace kept(softmax_workspace_size, args, isa, threads);
  return [problem, mask, args, kept] { softmax(args, kept.context); };
}

// Hides about a sixth, and is shared by every row.
Buffer hiding_mask(int64_t width, softlane_dtype dtype) {
  const Buffer draws = Buffer::normal({width}, 2);
  Buffer mask({width}, dtype);
  for (int64_t i = 0; i < width; ++i) {
    const bool visible = draws.data()[i] < 1;
    if (dtype == SOFTLANE_BOOL) {
      mask.data<bool>()[i] = visible;
    } else {
      mask.data()[i] = visible ? 0 : -std::numeric_limits<float>::infinity();
    }
  }
  return mask;
}

void add_workload(const SoftmaxWorkload& shape) {
  const std::string name = "softmax/" + shape.name;
  add_rate(name, [shape](Isa isa) {
    return Rate{call_of(SoftmaxProblem(shape), isa), Bound::kCopy, shape.bytes(),
                shape.name == "large" ? 1 / 1.2 : 0};
  });
  for (const softlane_dtype dtype : {SOFTLANE_BOOL, SOFTLANE_F32}) {
    add_ratio(name + (dtype == SOFTLANE_BOOL ? "/boolean" : "/additive"), [shape, dtype](Isa isa) {
      const SoftmaxProblem problem(shape);
      return Ratio{.run = call_of(problem, isa, hiding_mask(shape.cols, dtype)),
                   .baseline = call_of(problem, isa),
                   .max_cost = 1.25};
    });
  }
  add_scaling(name + "/threads", [shape](Isa isa) {
    const SoftmaxProblem problem(shape);
    return Scaling{[one = call_of(problem, isa), two = call_of(problem, isa, {}, 2)](int threads) {
      threads == 1 ? one() : two();
    }};
  });
}

// The `cached` workload after change(problem), which returns a mask or none, beside it unchanged.
template <class Change>
void add_variant(const std::string& name, double max_cost, Change change) {
  add_ratio("softmax/cached/" + name, [=](Isa isa) {
    SoftmaxProblem problem(softmax_workload("cached"));
    const Buffer mask = change(problem);
    return Ratio{.run = call_of(problem, isa, mask),
                 .baseline = call_of(SoftmaxProblem(softmax_workload("cached")), isa),
                 .max_cost = max_cost};
  });
}

void add_variants() {
  add_variant("peaked", 1.2, [](SoftmaxProblem& problem) {
    problem.args.x = problem.x = Buffer::normal({64, 1024}, 1, SOFTLANE_F32, 30);
    return Buffer();
  });
  add_variant("log", 0, [](SoftmaxProblem& problem) {
    problem.args.log = 1;
    return Buffer();
  });
  add_variant("scaled", 0, [](SoftmaxProblem& problem) {
    problem.args.scale = 0.3F;
    return Buffer();
  });
  add_variant("bias", 0, [](SoftmaxProblem&) { return Buffer::normal({1024}, 2); });
  add_variant("first_axis", 0, [](SoftmaxProblem& problem) {
    problem.args.axis = -2;
    return Buffer();
  });
  add_variant("bfloat16", 0, [](SoftmaxProblem& problem) {
    problem = SoftmaxProblem(softmax_workload("cached"), SOFTLANE_BF16);
    return Buffer();
  });
}

void add_derivatives() {
  for (const char* name : {"short", "odd", "large"}) {
    add_rate(std::string("softmax_backward/") + name, [name](Isa isa) {
      const SoftmaxWorkload shape = softmax_workload(name);
      const auto forward = std::make_shared<SoftmaxProblem>(shape);
      softmax(forward->args, {.isa = isa, .threads = 1});
      const Buffer grad_out = Buffer::normal({shape.rows, shape.cols}, 2);
      const softlane_softmax_backward_args args{
          .forward = &forward->args, .grad_out = grad_out, .grad_x = forward->x};
      const KeptWorkspace kept(softmax_backward_workspace_size, args, isa);
      // Two tensors are read and one is written: as much traffic as copying one and a half.
      return Rate{[forward, grad_out, args, kept] { softmax_backward(args, kept.context); },
                  Bound::kCopy, 1.5 * shape.bytes()};
    });
  }
  add_rate("softmax_jacobian/64", [](Isa isa) {
    const Buffer y = Buffer::normal({64, 64}, 1);
    const Buffer out({64, 64, 64});
    const softlane_softmax_jacobian_args args{.y = y, .out = out};
    const KeptWorkspace kept(softmax_jacobian_workspace_size, args, isa);
    return Rate{[y, out, args, kept] { softmax_jacobian(args, kept.context); }, Bound::kCopy,
                1.0 * out.bytes()};
  });
}

}  // namespace

void add_entries() {
  for (const SoftmaxWorkload& shape : softmax_workloads()) add_workload(shape);
  add_variants();
  add_derivatives();
}

}  // namespace softlane::bench
