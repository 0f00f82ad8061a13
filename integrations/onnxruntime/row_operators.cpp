// ONNX's Softmax and LogSoftmax of opset 13, and RotaryEmbedding of opset 23.
#include <algorithm>
#include <numeric>

#include "node.h"

namespace softlane::ort {
namespace {

Kernel any_softmax_kernel(const Attributes& attributes, bool log) {
  const int64_t axis = attributes.integer("axis", -1);
  if (axis < -SOFTLANE_MAX_RANK || axis >= SOFTLANE_MAX_RANK) refuse("axis", "is out of range");
  return [=](const Run& run) {
    const Tensor x = run.input(0);
    softmax({.x = x,
             .out = run.output(0, shape_of(x)),
             .log = log,
             .axis = static_cast<int32_t>(axis),
             .has_axis = 1},
            run.context());
  };
}

// A table of [batch, tokens, width], as one with a row for each position.
Tensor flat_table(const char* name, const Tensor& table, int64_t batch, int64_t tokens) {
  if (table.rank != 3 || (table.shape[0] != batch && table.shape[0] != 1) ||
      table.shape[1] != tokens) {
    refuse(name, "must be [batch, tokens, rotary_dim / 2] without position_ids");
  }
  return view(table.data, table.dtype, {table.shape[0] * tokens, table.shape[2]});
}

}  // namespace

Kernel softmax_kernel(const Attributes& attributes) {
  return any_softmax_kernel(attributes, false);
}

Kernel log_softmax_kernel(const Attributes& attributes) {
  return any_softmax_kernel(attributes, true);
}

Kernel rotary_embedding_kernel(const Attributes& attributes) {
  const int64_t heads = attributes.integer("num_heads", 0);
  const int64_t rotary_dim = attributes.integer("rotary_embedding_dim", 0);
  const bool interleaved = attributes.integer("interleaved", 0) != 0;
  return [=](const Run& run) {
    const Tensor x = run.input(0);
    softlane_rope_args args{.x = by_head("X", x, heads),
                            .out = by_head("Y", run.output(0, shape_of(x)), heads),
                            .positions = run.input(3),
                            .cos = run.input(1),
                            .sin = run.input(2),
                            .interleaved = interleaved};
    args.rotary_dim = rotary_dim != 0 ? rotary_dim : args.x.shape[3];
    Shape rows;
    if (!present(args.positions)) {
      const int64_t batch = args.x.shape[0];
      const int64_t tokens = args.x.shape[2];
      const int64_t table_batch = args.cos.shape[0];
      args.cos = flat_table("cos_cache", args.cos, batch, tokens);
      args.sin = flat_table("sin_cache", args.sin, batch, tokens);
      rows.resize(table_batch * tokens);
      std::iota(rows.begin(), rows.end(), 0);
      args.positions = view(rows.data(), {table_batch, tokens});
    }
    rope(args, run.context());
  };
}

}  // namespace softlane::ort
