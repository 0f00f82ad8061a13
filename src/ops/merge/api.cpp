#include <algorithm>
#include <array>
#include <charconv>
#include <string_view>

#include "core/check_memory.h"
#include "core/check_tensor.h"
#include "core/entry.h"
#include "core/query_workspace.h"
#include "ops/merge/check_lses.h"
#include "ops/merge/reference.h"
#include "ops/merge/schedule.h"
#include "softlane/attention.h"

namespace softlane::detail {
namespace {

constexpr Types kLseTypes = type_bit(SOFTLANE_F32) | type_bit(SOFTLANE_F64);

// "outputs[3]", without allocating. snprintf would take a good part of a decode step's merge.
std::array<char, 32> part_name(std::string_view array, size_t part) {
  std::array<char, 32> name{};
  char* end = std::ranges::copy(array, name.data()).out;
  *end++ = '[';
  *std::to_chars(end, &name[name.size() - 2], part).ptr = ']';
  return name;
}

MergeProblem check_shapes(const softlane_merge_args& args, const Execution& execution) {
  check_range("parts", args.parts, 0, SOFTLANE_MAX_MERGE_PARTS);
  const auto parts = static_cast<size_t>(args.parts);
  if (parts > 0) {
    require_pointer("outputs", args.outputs);
    require_pointer("lses", args.lses);
  }
  check_tensor("out", args.out, float_types(execution), 1);
  const Shape leading(args.out.shape, args.out.rank - 1);
  for (size_t part = 0; part < parts; ++part) {
    const auto output = part_name("outputs", part);
    check_tensor(output.data(), args.outputs[part], float_types(execution));
    check_shape(output.data(), args.outputs[part], shape_of(args.out));
    const auto lse = part_name("lses", part);
    check_tensor(lse.data(), args.lses[part], kLseTypes);
    check_shape(lse.data(), args.lses[part], leading);
  }
  if (check_optional("lse", args.lse, kLseTypes)) {
    check_shape("lse", args.lse, leading);
  }
  return {{args.outputs, parts}, {args.lses, parts}, args.out, args.lse};
}

}  // namespace
}  // namespace softlane::detail

using namespace softlane::detail;

softlane_status softlane_merge(const softlane_merge_args* args, const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    const MergeProblem problem = check_shapes(read_struct("args", args), execution);
    const std::initializer_list<NamedTensor> results = {{"out", problem.out}, {"lse", problem.lse}};
    check_memory({}, results, execution);
    for (size_t part = 0; part < problem.outputs.size(); ++part) {
      check_memory({{part_name("outputs", part).data(), problem.outputs[part]},
                    {part_name("lses", part).data(), problem.lses[part]}},
                   results, execution);
    }
    check_lses_can_be_weighed(problem, execution);
    if (execution.isa == SOFTLANE_ISA_REFERENCE) return reference::merge(problem, execution);
    run_merge(problem, execution);
  });
}

softlane_status softlane_merge_workspace_size(const softlane_merge_args* args,
                                              const softlane_context* context, size_t* bytes) {
  return query_workspace(context, bytes, merge_arena_bytes, [&](const Execution& execution) {
    return check_shapes(read_struct("args", args), execution);
  });
}
