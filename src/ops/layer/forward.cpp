// The layer's forward call. The projections write rows of tokens, and every later step reads its
// heads from those rows through strides, so nothing is transposed.
#include <algorithm>
#include <array>
#include <optional>

#include "core/check_tensor.h"
#include "core/entry.h"
#include "core/query_workspace.h"
#include "ops/kv_cache/api.h"
#include "ops/layer/api.h"
#include "ops/matmul/reference.h"

namespace softlane::detail {
namespace {

// [..., tokens, heads * dim] as [..., heads, tokens, dim].
Tensor split_heads(const Tensor& rows, int64_t heads) {
  const int last = rows.rank - 1;
  const int64_t dim = rows.shape[last] / heads;
  Tensor view = rows;
  view.rank += 1;
  std::ranges::copy(std::array{heads, rows.shape[last - 1], dim}, view.shape + last - 1);
  std::ranges::copy(
      std::array{dim * rows.strides[last], rows.strides[last - 1], rows.strides[last]},
      view.strides + last - 1);
  return view;
}

// The same without a batch axis, which has size 1 if there is one.
Tensor split_heads_of_one(const Tensor& rows, int64_t heads) {
  const Tensor full = with_rank(rows, 3);
  return split_heads({full.data,
                      full.dtype,
                      2,
                      {full.shape[1], full.shape[2]},
                      {full.strides[1], full.strides[2]}},
                     heads);
}

void throw_if_failed(softlane_status status) {
  if (status != SOFTLANE_OK) throw Failure(status, last_failure());
}

class Forward {
 public:
  // Makes every check that reads no data.
  Forward(const softlane_mha* layer, const softlane_mha_forward_args* args,
          const Execution& execution)
      : layer_(require_pointer("layer", layer)),
        execution_(execution),
        args_(read_struct("args", args)),
        cache_(args_.cache != nullptr ? &args_.cache->pages : nullptr),
        cached_(cache_ != nullptr ? cache_->length() : 0) {
    check_tokens();
    if (cache_ != nullptr) check_cache();
    read_options();
    Arena arena;
    lay_out(arena);
    step_bytes_ = largest_step();
    arena.take<std::byte>(step_bytes_);
    arena_bytes_ = arena.used();
  }

  [[nodiscard]] int64_t arena_bytes() const { return arena_bytes_; }

  void run() {
    check_addresses();
    if (by_reference()) execution_.workspace = nullptr;
    const Workspace workspace(execution_, arena_bytes_);
    Arena arena = workspace.arena();
    lay_out(arena);
    // The steps take turns with what is left.
    execution_.workspace = arena.take<std::byte>(step_bytes_);
    execution_.workspace_size = step_bytes_;

    for (const MatmulProblem& problem : input_projections()) project(problem);
    if (rope_) {
      for (const softlane_rope_args& rope : rotations()) {
        throw_if_failed(softlane_rope(&rope, &execution_));
      }
    }
    if (cache_ == nullptr) return attend_and_project();
    append_tokens(*cache_, split_heads_of_one(k_, layer_.sizes.kv_heads),
                  split_heads_of_one(v_, layer_.sizes.kv_heads), execution_);
    try {
      attend_and_project();
    } catch (...) {
      cache_->set_length(cached_);
      throw;
    }
  }

 private:
  [[nodiscard]] bool by_reference() const { return execution_.isa == SOFTLANE_ISA_REFERENCE; }
  [[nodiscard]] bool projects_out() const { return present(layer_.o.weights()); }
  [[nodiscard]] const Tensor& source() const {
    return present(args_.memory) ? args_.memory : args_.x;
  }
  [[nodiscard]] const char* source_name() const { return present(args_.memory) ? "memory" : "x"; }
  [[nodiscard]] int64_t keys() const { return cached_ + source().shape[source().rank - 2]; }

  static void check_width(const char* name, const Tensor& tokens, const char* weights_name,
                          const Tensor& weights) {
    if (tokens.shape[tokens.rank - 1] == weights.shape[0]) return;
    fail(name, "its shape ", shape_text(shape_of(tokens)), " does not match ", weights_name, "'s ",
         shape_text(shape_of(weights)), ": it needs a column for each row");
  }

  void check_tokens() const {
    const Types floats = float_types(execution_);
    for (const Projection* projection : {&layer_.q, &layer_.k, &layer_.v, &layer_.o}) {
      check_optional("layer", projection->weights(), floats);
      check_optional("layer", projection->bias(), floats);
    }
    check_tensor("x", args_.x, floats, 2, 3);
    check_optional("memory", args_.memory, floats, 2, 3);
    check_width("x", args_.x, "w_q", layer_.q.weights());
    check_width(source_name(), source(), "w_k", layer_.k.weights());
    const int64_t batch = with_rank(source(), 3).shape[0];
    if (batch != 1 && batch != with_rank(args_.x, 3).shape[0]) {
      fail("memory", "its shape ", shape_text(shape_of(source())),
           " needs a batch of 1, or that of x's ", shape_text(shape_of(args_.x)));
    }
    if (keys() > SOFTLANE_MAX_KEYS) {
      fail(source_name(), "makes ", keys(), " keys, past the limit of ", SOFTLANE_MAX_KEYS);
    }
    Tensor expected = args_.x;
    expected.shape[expected.rank - 1] = projects_out() ? layer_.o.columns() : mixed_width();
    check_tensor("out", args_.out, floats);
    check_shape("out", args_.out, shape_of(expected));
  }

  void check_cache() const {
    if (with_rank(args_.x, 3).shape[0] != 1) {
      fail("cache", "holds one sequence, but x's shape is ", shape_text(shape_of(args_.x)));
    }
    const KvPages::Page& page = cache_->layout();
    const int64_t has[] = {page.k.rows.shape[0], page.k.rows.shape[2], page.v.rows.shape[2]};
    const int64_t needs[] = {layer_.sizes.kv_heads, layer_.sizes.head_dim, layer_.sizes.value_dim};
    if (!std::ranges::equal(has, needs)) {
      fail("cache", "its [kv_heads, head_dim, value_dim] is ", shape_text(has),
           ", but the layer's is ", shape_text(needs));
    }
  }

  void read_options() {
    if (args_.attention != nullptr) options_ = read_struct("attention", args_.attention);
    check_unset({{"attention.q", options_.q},
                 {"attention.k", options_.k},
                 {"attention.v", options_.v},
                 {"attention.out", options_.out},
                 {"k_scale", options_.k_scale},
                 {"v_scale", options_.v_scale},
                 {"page_table", options_.page_table}},
                "the layer");
    if (args_.rope == nullptr) return;
    rope_ = read_struct("rope", args_.rope);
    check_unset({{"rope.x", rope_->x}, {"rope.out", rope_->out}}, "the layer");
    if (present(rope_->positions)) return;
    if (present(options_.query_starts) || present(options_.key_starts)) {
      fail("positions", "is required to rotate packed sequences");
    }
    if (__builtin_add_overflow(rope_->offset, cached_, &rope_->offset)) fail("offset", "overflows");
  }

  [[nodiscard]] int64_t mixed_width() const { return layer_.sizes.heads * layer_.sizes.value_dim; }

  // Rows of `width` for each of the tokens.
  Tensor take_rows(Arena& arena, const char* name, Tensor tokens, int64_t width) const {
    // An odd number of cache lines apart, one head's rows spread over all the sets of a cache.
    constexpr int64_t kLine = kCacheLine / sizeof(float);
    tokens.shape[tokens.rank - 1] = (ceil_div(width, kLine) | 1) * kLine;
    Tensor rows = softlane_dense(nullptr, by_reference() ? SOFTLANE_F64 : SOFTLANE_F32, tokens.rank,
                                 tokens.shape);
    check_tensor(name, rows, type_bit(rows.dtype));
    rows.data = arena.take<std::byte>(element_count(rows) * element_size(rows.dtype));
    rows.shape[rows.rank - 1] = width;
    return rows;
  }

  void lay_out(Arena& arena) {
    q_ = take_rows(arena, "x", args_.x, layer_.q.columns());
    k_ = take_rows(arena, source_name(), source(), layer_.k.columns());
    v_ = take_rows(arena, source_name(), source(), layer_.v.columns());
    mixed_ = projects_out() ? take_rows(arena, "x", args_.x, mixed_width()) : args_.out;
  }

  [[nodiscard]] std::array<MatmulProblem, 3> input_projections() const {
    return {layer_.q.applied(args_.x, q_), layer_.k.applied(source(), k_),
            layer_.v.applied(source(), v_)};
  }

  [[nodiscard]] std::array<softlane_rope_args, 2> rotations() const {
    std::array both{*rope_, *rope_};
    both[0].x = both[0].out = split_heads(q_, layer_.sizes.heads);
    both[1].x = both[1].out = split_heads(k_, layer_.sizes.kv_heads);
    return both;
  }

  [[nodiscard]] AttentionProblem attention() const {
    softlane_attention_args args = options_;
    args.q = split_heads(q_, layer_.sizes.heads);
    args.out = split_heads(mixed_, layer_.sizes.heads);
    if (cache_ != nullptr) return describe_cached_attention(*cache_, keys(), args, execution_);
    args.k = split_heads(k_, layer_.sizes.kv_heads);
    args.v = split_heads(v_, layer_.sizes.kv_heads);
    return describe_attention(args, execution_);
  }

  // The workspace of the step that needs most. Sizing a step checks its options too.
  [[nodiscard]] int64_t largest_step() const {
    size_t most = workspace_size_for(attend_arena_bytes(attention(), execution_));
    const auto allow_for = [&](const MatmulProblem& problem) {
      most = std::max(most, workspace_size_for(matmul_arena_bytes(problem, execution_)));
    };
    for (const MatmulProblem& problem : input_projections()) allow_for(problem);
    if (projects_out()) allow_for(layer_.o.applied(mixed_, args_.out));
    if (rope_) {
      for (const softlane_rope_args& rope : rotations()) {
        size_t bytes = 0;
        throw_if_failed(softlane_rope_workspace_size(&rope, &execution_, &bytes));
        most = std::max(most, bytes);
      }
    }
    return static_cast<int64_t>(most);
  }

  // x has been read in full before `out` is written, so the two may be the same.
  void check_addresses() const {
    const softlane_rope_args rope = rope_.value_or(softlane_rope_args{});
    check_memory(
        {{"x", args_.x},
         {"memory", args_.memory},
         {"mask", options_.mask},
         {"block_mask", options_.block_mask},
         {"alibi", options_.alibi},
         {"sinks", options_.sinks},
         {"key_lengths", options_.key_lengths},
         {"query_offsets", options_.query_offsets},
         {"query_starts", options_.query_starts},
         {"key_starts", options_.key_starts},
         {"positions", rope.positions},
         {"cos", rope.cos},
         {"sin", rope.sin}},
        {{"out", args_.out, &args_.x}, {"lse", options_.lse}, {"weights", options_.weights}},
        execution_);
  }

  void project(const MatmulProblem& problem) const {
    if (by_reference()) return reference::matmul(problem);
    run_matmul(problem, execution_, Arena(static_cast<std::byte*>(execution_.workspace)));
  }

  void attend_and_project() const {
    const AttentionProblem problem = attention();
    check_attention_data(problem, execution_);
    attend(problem, execution_);
    if (projects_out()) project(layer_.o.applied(mixed_, args_.out));
  }

  const softlane_mha& layer_;
  Execution execution_;
  const softlane_mha_forward_args args_;
  KvPages* const cache_;
  const int64_t cached_;  // tokens before this call
  softlane_attention_args options_{};
  std::optional<softlane_rope_args> rope_;
  Tensor q_{}, k_{}, v_{};
  Tensor mixed_{};  // attention's output
  int64_t step_bytes_ = 0;
  int64_t arena_bytes_ = 0;
};

}  // namespace
}  // namespace softlane::detail

using namespace softlane::detail;

softlane_status softlane_mha_forward(const softlane_mha* layer,
                                     const softlane_mha_forward_args* args,
                                     const softlane_context* context) {
  return guarded([&] { Forward(layer, args, read_context(context)).run(); });
}

softlane_status softlane_mha_forward_workspace_size(const softlane_mha* layer,
                                                    const softlane_mha_forward_args* args,
                                                    const softlane_context* context,
                                                    size_t* bytes) {
  return query_workspace(
      context, bytes,
      [](const Forward& forward, const Execution&) { return forward.arena_bytes(); },
      [&](const Execution& execution) { return Forward(layer, args, execution); });
}
