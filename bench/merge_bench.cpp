// Merging partial attention results, beside reading them.
#include <array>

#include "harness.h"
#include "measure/kept_workspace.h"

namespace softlane::bench {
namespace {

struct MergeProblem {
  static constexpr int kParts = 4;

  explicit MergeProblem(int64_t queries) : out({32, queries, 128}), lse({32, queries}) {
    for (int part = 0; part < kParts; ++part) {
      outputs[part] = buffers.emplace_back(Buffer::normal({32, queries, 128}, part));
      lses[part] = buffers.emplace_back(Buffer::normal({32, queries}, kParts + part));
    }
  }

  Buffer out, lse;
  std::vector<Buffer> buffers;
  std::array<Tensor, kParts> outputs{}, lses{};
};

}  // namespace

void add_entries() {
  for (const int64_t queries : {1, 256}) {
    add_rate(queries == 1 ? "merge/decode" : "merge/prefill", [queries](Isa isa) {
      const auto problem = std::make_shared<MergeProblem>(queries);
      const softlane_merge_args args{.parts = MergeProblem::kParts,
                                     .outputs = problem->outputs.data(),
                                     .lses = problem->lses.data(),
                                     .out = problem->out,
                                     .lse = problem->lse};
      const KeptWorkspace kept(merge_workspace_size, args, isa);
      return Rate{[problem, args, kept] { merge(args, kept.context); }, Bound::kRead,
                  1.0 * MergeProblem::kParts * problem->out.bytes()};
    });
  }
}

}  // namespace softlane::bench
