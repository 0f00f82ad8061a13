#include "softlane/linear_attention.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/check_memory.h"
#include "core/check_tensor.h"
#include "core/entry.h"
#include "core/query_workspace.h"
#include "ops/linear_attention/reference.h"
#include "ops/linear_attention/schedule.h"
#include "platform/buffer.h"

struct softlane_linear_state {
  // All but the kernels' memory, which a fork has to copy by hand.
  struct Record {
    softlane_linear_state_args shape;
    int64_t length = 0;
    // How the tokens so far were taken in. Later calls must agree.
    bool elu = false;
    bool by_reference = false;
    std::vector<double> decay;
    std::vector<double> reference_sums;
  };

  explicit softlane_linear_state(Record given) : record(std::move(given)), memory(bytes()) {}

  [[nodiscard]] int64_t bytes() const {
    const softlane_linear_state_args& shape = record.shape;
    return shape.batch * shape.kv_heads *
           softlane::detail::linear_head_bytes(shape.head_dim, shape.value_dim);
  }

  Record record;
  softlane::detail::Buffer memory;
};

namespace softlane::detail {
namespace {

using Args = softlane_linear_attention_args;

// Of a state, over all its sequences. It keeps the state's size far from overflow.
constexpr int64_t kMaxStateHeads = int64_t{1} << 24;

[[noreturn]] void fail_beside(const char* name, const Tensor& tensor, const char* reason,
                              const char* other_name, const Tensor& other) {
  fail(name, "its shape ", shape_text(shape_of(tensor)), " ", reason, " ", other_name,
       ", whose shape is ", shape_text(shape_of(other)));
}

LinearProblem check_tensors(const Args& args, const Execution& execution) {
  const Types floats = float_types(execution);
  check_tensor("q", args.q, floats, 2, 4);
  check_tensor("k", args.k, floats, 2, 4);
  check_tensor("v", args.v, floats, 2, 4);
  check_tensor("out", args.out, floats, 2, 4);
  LinearProblem problem{with_rank(args.q, 4), with_rank(args.k, 4), with_rank(args.v, 4),
                        with_rank(args.out, 4)};
  Tensor& k = problem.k;
  Tensor& v = problem.v;
  if (k.shape[3] != problem.dim()) fail_beside("k", args.k, "needs the last size of", "q", args.q);
  if (k.shape[0] != problem.batch() && k.shape[0] != 1) {
    fail_beside("k", args.k, "needs a batch of 1 or that of", "q", args.q);
  }
  if (problem.kv_heads() == 0 ? problem.q.shape[1] != 0
                              : problem.q.shape[1] % problem.kv_heads() != 0) {
    fail_beside("k", args.k, "needs heads that divide those of", "q", args.q);
  }
  if (!std::equal(k.shape, k.shape + 3, v.shape)) {
    fail_beside("v", args.v, "needs the batch, heads and tokens of", "k", args.k);
  }
  for (const auto& [name, dim] : {std::pair{"q", problem.dim()}, {"v", problem.value_dim()}}) {
    if (dim > SOFTLANE_MAX_HEAD_DIM) {
      fail(name, "its head size ", dim, " is above the limit of ", SOFTLANE_MAX_HEAD_DIM);
    }
  }
  if (problem.keys() > SOFTLANE_MAX_KEYS) {
    fail("k", "its ", problem.keys(), " tokens are above the limit of ", SOFTLANE_MAX_KEYS);
  }
  Tensor result = args.q;
  result.shape[result.rank - 1] = problem.value_dim();
  check_shape("out", args.out, shape_of(result));
  if (k.shape[0] == 1) k.strides[0] = v.strides[0] = 0;
  // An empty tensor may have no address, so nothing may be added to it.
  for (Tensor* tensor : {&problem.q, &k, &v, &problem.out}) {
    if (element_count(*tensor) == 0) std::ranges::fill(tensor->strides, 0);
  }
  return problem;
}

void check_state_shape(const softlane_linear_state& state, const LinearProblem& problem) {
  if (!problem.causal) fail("state", "needs causal");
  const softlane_linear_state_args& shape = state.record.shape;
  const int64_t has[] = {shape.batch, shape.kv_heads, shape.head_dim, shape.value_dim};
  const int64_t needs[] = {problem.batch(), problem.kv_heads(), problem.dim(), problem.value_dim()};
  if (!std::ranges::equal(has, needs)) {
    fail("state", "its [batch, kv_heads, head_dim, value_dim] is ", shape_text(has),
         ", but the tensors' is ", shape_text(needs));
  }
  if (problem.queries() > problem.keys()) {
    fail("q", "with a state, its ", problem.queries(), " queries need as many new keys, but k has ",
         problem.keys());
  }
}

LinearProblem check_shapes(const Args& args, const Execution& execution) {
  check_range("feature_map", args.feature_map, SOFTLANE_FEATURE_MAP_ELU,
              SOFTLANE_FEATURE_MAP_IDENTITY);
  check_range("causal", args.causal, SOFTLANE_NOT_CAUSAL, SOFTLANE_CAUSAL);
  check_range("reserved", args.reserved, 0, 0);
  LinearProblem problem = check_tensors(args, execution);
  problem.has_state = args.state != nullptr;
  problem.causal = args.causal == SOFTLANE_CAUSAL;
  problem.elu = args.feature_map == SOFTLANE_FEATURE_MAP_ELU;
  problem.normalized = args.unnormalized == 0;
  // Near 1, f32 is too coarse for a factor that is applied thousands of times.
  if (check_optional("decay", args.decay, float_types(execution) | type_bit(SOFTLANE_F64))) {
    if (!problem.causal) fail("decay", "needs causal");
    problem.decay = broadcast_to("decay", args.decay, {problem.kv_heads()});
  }
  if (problem.has_state) check_state_shape(*args.state, problem);
  return problem;
}

void check_decay(const LinearProblem& problem) {
  for (int64_t head = 0; present(problem.decay) && head < problem.kv_heads(); ++head) {
    const double decay = problem.decay_of(head);
    if (!(decay > 0 && decay <= 1)) {
      fail("decay", "must be above 0 and at most 1, but is ", decay, " for head ", head);
    }
  }
}

void check_continues(const softlane_linear_state::Record& record, const LinearProblem& problem,
                     bool by_reference) {
  if (record.length == 0) return;
  if (record.elu != problem.elu) fail("feature_map", "differs from that of the state's tokens");
  if (record.by_reference != by_reference) {
    fail("state", "cannot pass between the reference and a SIMD ISA");
  }
  for (int64_t head = 0; head < problem.kv_heads(); ++head) {
    if (static_cast<float>(record.decay[head]) == static_cast<float>(problem.decay_of(head)))
      continue;
    fail("decay", "is ", problem.decay_of(head), " for head ", head,
         ", but the state's tokens had ", record.decay[head]);
  }
}

void run(const LinearProblem& problem, softlane_linear_state* state, const Execution& execution) {
  if (execution.isa == SOFTLANE_ISA_REFERENCE) {
    std::vector<double> none;
    if (state == nullptr && element_count(problem.out) == 0) return;
    reference::linear_attention(problem, state != nullptr ? state->record.reference_sums : none,
                                execution);
    return;
  }
  const Workspace workspace(execution, linear_attention_arena_bytes(problem, execution));
  run_linear_attention(problem,
                       state != nullptr ? LinearHistory{state->memory.data(), state->record.length}
                                        : LinearHistory{},
                       execution, workspace.arena());
}

}  // namespace
}  // namespace softlane::detail

using namespace softlane::detail;

softlane_status softlane_linear_state_create(const softlane_linear_state_args* args,
                                             softlane_linear_state** state) {
  return guarded([&] {
    softlane_linear_state*& result = require_pointer("state", state);
    softlane_linear_state_args shape = read_struct("args", args);
    if (shape.batch == 0) shape.batch = 1;
    if (shape.value_dim == 0) shape.value_dim = shape.head_dim;
    check_range("batch", shape.batch, 1, kMaxStateHeads);
    check_range("kv_heads", shape.kv_heads, 1, kMaxStateHeads / shape.batch);
    check_range("head_dim", shape.head_dim, 1, SOFTLANE_MAX_HEAD_DIM);
    check_range("value_dim", shape.value_dim, 1, SOFTLANE_MAX_HEAD_DIM);
    result =
        new softlane_linear_state({.shape = shape, .decay = std::vector<double>(shape.kv_heads)});
    std::fill_n(result->memory.data(), result->bytes(), std::byte{0});
  });
}

softlane_status softlane_linear_state_fork(const softlane_linear_state* state,
                                           softlane_linear_state** fork) {
  return guarded([&] {
    softlane_linear_state*& result = require_pointer("fork", fork);
    result = new softlane_linear_state(require_pointer("state", state).record);
    std::copy_n(state->memory.data(), state->bytes(), result->memory.data());
  });
}

void softlane_linear_state_destroy(softlane_linear_state* state) { delete state; }

int64_t softlane_linear_state_length(const softlane_linear_state* state) {
  return state != nullptr ? state->record.length : 0;
}

softlane_status softlane_linear_attention(const softlane_linear_attention_args* args,
                                          const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    const Args given = read_struct("args", args);
    const LinearProblem problem = check_shapes(given, execution);
    check_memory({{"q", given.q}, {"k", given.k}, {"v", given.v}, {"decay", given.decay}},
                 {{"out", given.out}}, execution);
    check_decay(problem);
    const bool by_reference = execution.isa == SOFTLANE_ISA_REFERENCE;
    if (given.state != nullptr) check_continues(given.state->record, problem, by_reference);
    run(problem, given.state, execution);
    if (given.state == nullptr) return;
    softlane_linear_state::Record& record = given.state->record;
    record.length += problem.keys();
    record.elu = problem.elu;
    record.by_reference = by_reference;
    for (int64_t head = 0; head < problem.kv_heads(); ++head) {
      record.decay[head] = problem.decay_of(head);
    }
  });
}

softlane_status softlane_linear_attention_workspace_size(const softlane_linear_attention_args* args,
                                                         const softlane_context* context,
                                                         size_t* bytes) {
  return query_workspace(context, bytes, linear_attention_arena_bytes,
                         [&](const Execution& execution) {
                           return check_shapes(read_struct("args", args), execution);
                         });
}
