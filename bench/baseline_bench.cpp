// softlane beside the unfused xsimd baseline on the same ISA. A fused kernel must never lose to it.
#include "attention_calls.h"
#include "baseline/baseline.h"

void softlane::bench::add_entries() {
  for (const AttentionWorkload& shape : attention_workloads()) {
    add_ratio("over_xsimd/" + shape.name, [=](Isa isa) {
      const AttentionProblem p(shape);
      const auto unfused = [=] {
        baseline::attention(isa, shape, p.q.data(), p.k.data(), p.v.data(), p.out.data());
      };
      return Ratio{.run = attend(p, isa), .baseline = unfused, .min_speedup = 1};
    });
  }
  for (const SoftmaxWorkload& shape : softmax_workloads()) {
    add_ratio("over_xsimd/" + shape.name, [=](Isa isa) {
      const SoftmaxProblem p(shape);
      return Ratio{
          .run = [=] { softmax(p.args, {.isa = isa, .threads = 1}); },
          .baseline =
              [=] { baseline::softmax(isa, p.x.data(), p.out.data(), shape.rows, shape.cols); },
          .min_speedup = 1};
    });
  }
}
