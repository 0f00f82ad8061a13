// The layer's forward call. The projections write rows of tokens, and every later step reads its
// heads from those rows through strides, so nothing is transposed.
#include <algorithm>
#include <array>
#include <numeric>

#include "core/check_tensor.h"
#include "core/entry.h"
#include "core/query_workspace.h"
#include "ops/layer/problem.h"
#include "ops/position/api.h"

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

class Forward {
 public:
  Forward(const LayerProblem& problem, const Execution& execution)
      : problem_(problem), layer_(problem.layer), execution_(execution) {
    Arena arena;
    lay_out(arena);
    step_bytes_ = static_cast<int64_t>(workspace_size_for(largest_step()));
    arena.take<std::byte>(step_bytes_);
    arena_bytes_ = arena.used();
  }

  [[nodiscard]] int64_t arena_bytes() const { return arena_bytes_; }

  void run() {
    check_layer_memory(problem_, execution_);
    if (by_reference()) execution_.workspace = nullptr;
    const Workspace workspace(execution_, arena_bytes_);
    Arena arena = workspace.arena();
    lay_out(arena);
    // The steps take turns with what is left.
    execution_.workspace = arena.take<std::byte>(step_bytes_);
    execution_.workspace_size = step_bytes_;

    for (const MatmulProblem& step : input_projections()) multiply_matrices(step, execution_);
    if (problem_.rope) apply_rope(rotation(k_, layer_.sizes.kv_heads), execution_);
    if (problem_.cache == nullptr) return attend_and_project();
    KvPages& pages = problem_.cache->pages;
    append_tokens(pages, split_heads_of_one(k_, layer_.sizes.kv_heads),
                  split_heads_of_one(v_, layer_.sizes.kv_heads), execution_);
    try {
      attend_and_project();
    } catch (...) {  // bad data, no memory, or an interruption
      pages.set_length(problem_.cached);
      throw;
    }
  }

 private:
  [[nodiscard]] bool by_reference() const { return execution_.isa == SOFTLANE_ISA_REFERENCE; }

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
    const Tensor& x = problem_.x;
    q_ = take_rows(arena, "x", x, layer_.q.columns());
    k_ = take_rows(arena, problem_.source_name(), problem_.source(), layer_.k.columns());
    v_ = take_rows(arena, problem_.source_name(), problem_.source(), layer_.v.columns());
    mixed_ =
        problem_.projects_out() ? take_rows(arena, "x", x, problem_.mixed_width()) : problem_.out;
    if (problem_.rope && !present(problem_.rope->positions) && problem_.places_queries()) {
      const int64_t shape[] = {problem_.batch(), problem_.queries()};
      query_positions_ =
          softlane_dense(arena.take<int64_t>(shape[0] * shape[1]), SOFTLANE_I64, 2, shape);
    }
  }

  [[nodiscard]] std::array<MatmulProblem, 3> input_projections() const {
    return {layer_.q.applied(problem_.x, q_), layer_.k.applied(problem_.source(), k_),
            layer_.v.applied(problem_.source(), v_)};
  }

  [[nodiscard]] MatmulProblem output_projection() const {
    return layer_.o.applied(mixed_, problem_.out);
  }

  // Without positions, the rows follow the cached tokens.
  [[nodiscard]] RopeProblem rotation(const Tensor& rows, int64_t heads,
                                     const Tensor& positions = {}) const {
    softlane_rope_args args = problem_.rope.value_or(softlane_rope_args{});
    args.x = args.out = split_heads(rows, heads);
    if (present(positions)) {
      args.positions = positions;
      args.offset = 0;
    } else if (!present(args.positions)) {
      args.offset += problem_.cached;
    }
    return describe_rope(args, execution_);
  }

  [[nodiscard]] RopeProblem query_rotation() const {
    return rotation(q_, layer_.sizes.heads, query_positions_);
  }

  // A query is rotated by the position that causal, the window and ALiBi give it.
  void place_queries(const AttentionProblem& attention, int64_t offset) const {
    auto* positions = static_cast<int64_t*>(query_positions_.data);
    const int64_t queries = problem_.queries();
    for (int64_t index = 0; index < problem_.batch(); ++index, positions += queries) {
      std::iota(positions, positions + queries, offset + attention.sequence(index).first_position);
    }
  }

  [[nodiscard]] AttentionProblem attention() const {
    softlane_attention_args args = problem_.options;
    args.q = split_heads(q_, layer_.sizes.heads);
    args.out = split_heads(mixed_, layer_.sizes.heads);
    if (problem_.cache != nullptr) {
      return describe_cached_attention(problem_.cache->pages, problem_.keys(), args, execution_);
    }
    args.k = split_heads(k_, layer_.sizes.kv_heads);
    args.v = split_heads(v_, layer_.sizes.kv_heads);
    return describe_attention(args, execution_);
  }

  // The arena of the step that needs most. Describing a step checks its options too.
  [[nodiscard]] int64_t largest_step() const {
    int64_t most = problem_.cache != nullptr ? cached_attend_arena_bytes(attention(), execution_)
                                             : attend_arena_bytes(attention(), execution_);
    for (const MatmulProblem& step : input_projections()) {
      most = std::max(most, matmul_arena_bytes(step, execution_));
    }
    if (problem_.projects_out()) {
      most = std::max(most, matmul_arena_bytes(output_projection(), execution_));
    }
    if (!problem_.rope) return most;
    return std::max({most, rope_arena_bytes(rotation(k_, layer_.sizes.kv_heads), execution_),
                     rope_arena_bytes(query_rotation(), execution_)});
  }

  void attend_and_project() const {
    const AttentionProblem step = attention();
    check_attention_data(step, execution_);
    if (problem_.rope) {
      if (present(query_positions_)) place_queries(step, problem_.rope->offset);
      apply_rope(query_rotation(), execution_);
    }
    if (problem_.cache != nullptr) {
      attend_cached(problem_.cache->pages, step, execution_);
    } else {
      attend(step, execution_);
    }
    if (problem_.projects_out()) multiply_matrices(output_projection(), execution_);
  }

  const LayerProblem& problem_;
  const softlane_mha& layer_;
  Execution execution_;
  Tensor q_{}, k_{}, v_{};
  Tensor mixed_{};            // attention's output
  Tensor query_positions_{};  // [batch, n], where RoPE takes them from attention
  int64_t step_bytes_ = 0;
  int64_t arena_bytes_ = 0;
};

}  // namespace
}  // namespace softlane::detail

using namespace softlane::detail;

softlane_status softlane_mha_forward(const softlane_mha* layer,
                                     const softlane_mha_forward_args* args,
                                     const softlane_context* context) {
  return guarded([&] {
    const Execution execution = read_context(context);
    const LayerProblem problem = describe_layer(layer, args, execution);
    Forward(problem, execution).run();
  });
}

softlane_status softlane_mha_forward_workspace_size(const softlane_mha* layer,
                                                    const softlane_mha_forward_args* args,
                                                    const softlane_context* context,
                                                    size_t* bytes) {
  return query_workspace(
      context, bytes, [](int64_t arena_bytes, const Execution&) { return arena_bytes; },
      [&](const Execution& execution) {
        return Forward(describe_layer(layer, args, execution), execution).arena_bytes();
      });
}
