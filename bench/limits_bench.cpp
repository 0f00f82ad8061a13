// The scalar baseline beside the machine's limits. It also shows how steady the machine is.
#include "harness.h"
#include "measure/scalar.h"

void softlane::bench::add_entries() {
  add_rate("scalar_attention/vit", [](Isa) {
    const AttentionWorkload shape = attention_workload("vit");
    const AttentionProblem p(shape);
    return Rate{[=] { scalar_attention(shape, p.q.data(), p.k.data(), p.v.data(), p.out.data()); },
                Bound::kFma, shape.flops()};
  });
  for (const size_t kib : {256, 32 << 10, 256 << 10}) {
    add_rate("memcpy_beside_read/" + std::to_string(kib) + "KiB", [=](Isa) {
      const Limit copy = copy_limit(kib << 10);
      return Rate{copy.run, Bound::kRead, copy.amount};
    });
  }
}
