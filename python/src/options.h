// The keyword options that several calls share, read from a dict. None means an option's default.
#pragma once

#include "batches.h"
#include "call.h"

namespace softlane::python {

void read_attention_options(Call& call, const nb::dict& options, softlane_attention_args& args);
void read_rope_options(Call& call, const nb::dict& options, softlane_rope_args& args);

// Every tensor of `args` that has batch axes.
std::vector<Batched> batched_tensors(softlane_attention_args& args);

// What attention returns beside its output, on request.
class AttentionExtras {
 public:
  AttentionExtras(nb::handle return_weights, nb::handle return_lse);

  // `rows` is [..., heads, queries].
  void create(Call& call, softlane_attention_args& args, Shape rows, int64_t keys,
              softlane_dtype dtype);

  // `out` alone, or a tuple of it, the weights and the log-sum-exp, as far as they were asked for.
  [[nodiscard]] nb::object results(nb::object out) const;

 private:
  bool wants_weights_;
  bool wants_lse_;
  nb::object weights_;
  nb::object lse_;
};

}  // namespace softlane::python
