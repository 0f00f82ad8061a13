// Attention's gradients beside the FMA peak, and on two threads.
#include "attention_calls.h"

namespace softlane::bench {
namespace {

// Five matrix products, where the forward pass has two.
constexpr double kWorkOverForward = 2.5;

struct BackwardProblem {
  BackwardProblem(const AttentionWorkload& shape, Isa isa) : forward(shape) {
    const std::vector<int64_t> queries{shape.batch, shape.q_heads, shape.n, shape.d};
    const std::vector<int64_t> keys{shape.batch, shape.kv_heads, shape.m, shape.d};
    forward.args.lse = forward.own(Buffer({shape.batch, shape.q_heads, shape.n}));
    attention(forward.args, {.isa = isa, .threads = 1});
    args = {.grad_out = forward.own(Buffer::normal(queries, 4)),
            .grad_q = forward.own(Buffer(queries)),
            .grad_k = forward.own(Buffer(keys)),
            .grad_v = forward.own(Buffer(keys))};
  }

  [[nodiscard]] softlane_attention_backward_args linked() const {
    softlane_attention_backward_args all = args;
    all.forward = &forward.args;
    return all;
  }

  [[nodiscard]] Call call(Isa isa, int32_t threads) const {
    const KeptWorkspace kept(attention_backward_workspace_size, linked(), isa, threads);
    return [problem = *this, kept] { attention_backward(problem.linked(), kept.context); };
  }

  AttentionProblem forward;
  softlane_attention_backward_args args;
};

void add_two_threads(const AttentionWorkload& shape) {
  add_scaling("backward_two_threads/" + shape.name, [=](Isa isa) {
    const BackwardProblem problem(shape, isa);
    const Call one = problem.call(isa, 1);
    const Call two = problem.call(isa, 2);
    return Scaling{[=](int threads) { threads == 1 ? one() : two(); }};
  });
}

}  // namespace

void add_entries() {
  for (AttentionWorkload shape : attention_workloads()) {
    if (shape.group == "decode") continue;
    add_rate("backward/" + shape.name, [=](Isa isa) {
      return Rate{BackwardProblem(shape, isa).call(isa, 1), Bound::kFma,
                  kWorkOverForward * shape.flops()};
    });
    if (!is_one_of(shape.name, {"bert", "gpt2"})) continue;
    add_two_threads(shape);
    shape.name += "_one_kv_head";
    shape.kv_heads = 1;
    add_two_threads(shape);
  }
}

}  // namespace softlane::bench
