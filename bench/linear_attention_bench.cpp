// Linear attention beside the FMA peak, and how its time grows with the tokens.
#include <memory>

#include "harness.h"

namespace softlane::bench {
namespace {

struct Case {
  int64_t heads;
  int64_t tokens;
  int64_t dim;
  bool causal = true;
  bool decays = false;

  // Only what the recurrence needs: one product into the sums, and one out of them. The scores
  // within a chunk and the feature map count as overhead.
  [[nodiscard]] double flops() const { return 4.0 * heads * tokens * dim * dim; }

  [[nodiscard]] Call prepare(Isa isa, const std::shared_ptr<LinearState>& state = nullptr) const {
    const Buffer q = Buffer::normal({heads, tokens, dim}, 1);
    const Buffer k = Buffer::normal({heads, tokens, dim}, 2);
    const Buffer v = Buffer::normal({heads, tokens, dim}, 3);
    const Buffer out({heads, tokens, dim});
    return [=, *this] {
      const float decay = 0.99F;
      linear_attention({.q = q,
                        .k = k,
                        .v = v,
                        .out = out,
                        .causal = causal ? 1 : 0,
                        .decay = decays ? view(&decay, {1}) : Tensor{},
                        .state = state ? state->get() : nullptr},
                       {.isa = isa, .threads = 1});
    };
  }
};

void add_case(const std::string& name, const Case& shape, double target = 0) {
  add_rate("linear_attention/" + name, [=](Isa isa) {
    return Rate{shape.prepare(isa), Bound::kFma, shape.flops(), target};
  });
}

}  // namespace

void add_entries() {
  add_case("causal/6400", {1, 6400, 64}, 0.5);
  add_case("causal/64000", {1, 64000, 64}, 0.5);
  add_case("causal_with_decay/6400", {1, 6400, 64, true, true});
  add_case("causal_dim128/6400", {1, 6400, 128});
  add_case("causal_dim72/6400", {1, 6400, 72});
  add_case("full/6400", {1, 6400, 64, false});
  add_ratio("linear_attention/ten_times_the_tokens/6400", [](Isa isa) {
    return Ratio{.run = Case{1, 64000, 64}.prepare(isa),
                 .baseline = Case{1, 6400, 64}.prepare(isa),
                 .max_cost = 11};
  });
  add_rate("linear_attention/decode_16_tokens", [](Isa isa) {
    const Case shape{12, 1, 64};
    const Call step = shape.prepare(isa, std::make_shared<LinearState>(softlane_linear_state_args{
                                             .kv_heads = 12, .head_dim = 64}));
    // A whole chunk, or the best time would be that of its cheapest token.
    const Call chunk = [=] {
      for (int token = 0; token < 16; ++token) step();
    };
    return Rate{chunk, Bound::kFma, 16 * shape.flops()};
  });
}

}  // namespace softlane::bench
