#include "cli/commands/attend.h"

#include <algorithm>

#include "cli/check/difference.h"
#include "cli/files/failure.h"
#include "cli/files/output.h"
#include "cli/files/text.h"
#include "cli/heatmap/svg.h"

namespace softlane::cli {
namespace {

struct Inputs {
  Array q, k, v, mask, alibi, sinks, key_lengths;
};

Inputs read_inputs(const AttendOptions& options, Operands& operands) {
  if (!options.k.empty() && options.v.empty()) {
    fail("v: is missing; name three files, or one archive that holds q, k and v");
  }
  const bool one_archive = options.k.empty();
  const auto matrix = [&](const std::string& source, const char* name) {
    const std::string& from = one_archive ? options.q : source;
    Array array = operands.floats(from, {name, one_archive}, /*column_is_vector=*/false);
    if (array.rank() < 2 || array.rank() > 4) {
      fail(from, ": has the shape ", to_text(array.shape()), ", but ", name,
           " is [tokens, dim], [heads, tokens, dim] or [batch, heads, tokens, dim]");
    }
    return array;
  };
  const auto per_head = [&](const std::string& source, const char* name) {
    return source.empty() ? Array() : operands.floats(source, {name}, /*column_is_vector=*/true);
  };
  const std::vector<int64_t>& lengths = options.key_lengths;
  return {.q = matrix(options.q, "q"),
          .k = matrix(options.k, "k"),
          .v = matrix(options.v, "v"),
          .mask = operands.mask(),
          .alibi = per_head(options.alibi, "alibi"),
          .sinks = per_head(options.sinks, "sinks"),
          .key_lengths = lengths.empty()
                             ? Array()
                             : Array::copy_of(view(lengths.data(), {std::ssize(lengths)}))};
}

softlane_attention_args args_for(const AttendOptions& options, const Inputs& inputs) {
  softlane_attention_args args{.q = inputs.q,
                               .k = inputs.k,
                               .v = inputs.v,
                               .scale = options.scale.value_or(0),
                               .has_scale = options.scale ? 1 : 0,
                               .mask = inputs.mask,
                               .key_lengths = inputs.key_lengths,
                               .window_left = options.window_left.value_or(0),
                               .window_right = options.window_right.value_or(0),
                               .has_window_left = options.window_left ? 1 : 0,
                               .has_window_right = options.window_right ? 1 : 0,
                               .global_tokens = options.global_tokens,
                               .alibi = inputs.alibi,
                               .sinks = inputs.sinks,
                               .softcap = options.softcap.value_or(0)};
  if (options.causal) args.causal = SOFTLANE_CAUSAL;
  if (options.causal_top_left) args.causal = SOFTLANE_CAUSAL_TOP_LEFT;
  return args;
}

// Without tokens of their own, the queries have those of the keys at their positions.
Tokens query_tokens(const AttendOptions& options, const Tokens& keys, int64_t queries) {
  if (!options.query_tokens.empty()) return read_tokens(options.query_tokens, queries);
  const int64_t count = std::ssize(keys);
  if (queries == count || (queries < count && options.causal_top_left)) {
    return {keys.begin(), keys.begin() + queries};
  }
  if (queries < count && options.causal && options.key_lengths.empty()) {
    return {keys.end() - queries, keys.end()};
  }
  return {};
}

std::string draw_heatmap(const AttendOptions& options, const softlane_attention_args& args,
                         const Context& context) {
  const Tokens keys =
      options.tokens.empty() ? Tokens() : read_tokens(options.tokens, from_end(args.k, 1));
  const Tokens queries = query_tokens(options, keys, from_end(args.q, 1));
  Heatmap map = pool_weights(args, context);
  map.key_tokens = keys;
  map.query_tokens = queries;
  return draw_svg(map);
}

// Absent without a path.
Array output_for(const std::string& path, const Shape& shape) {
  check_array_format(path, shape);
  return path.empty() ? Array() : Array(shape);
}

}  // namespace

void run_attend(const AttendOptions& options) {
  const Context context = context_for(options);
  // The library would take 0 for no cap at all.
  if (options.softcap == 0.0F) fail("--softcap: must be above 0");
  std::vector<std::string> paths{options.output, options.weights, options.lse, options.heatmap};
  if (!options.check && std::ranges::all_of(paths, &std::string::empty)) paths.front() = "-";
  const std::string& output = paths.front();
  check_output_paths(paths);
  if (is_one_of(extension_of(options.heatmap), {".png", ".jpg", ".jpeg", ".pdf", ".npy", ".txt"})) {
    fail(options.heatmap, ": a heatmap is written as .svg");
  }

  Operands operands(options);
  const Inputs inputs = read_inputs(options, operands);
  softlane_attention_args args = args_for(options, inputs);
  args.mask_true_hides = operands.mask_true_hides() ? 1 : 0;

  // Shapes that disagree are reported before memory is taken on their word.
  const Shape& q_shape = inputs.q.shape();
  const Shape out_shape = with_last(q_shape, inputs.v.from_end(0));
  args.out = view(nullptr, SOFTLANE_F32, out_shape);
  attention_workspace_size(args, context);
  check_array_format(output, out_shape);

  const Array out(out_shape);
  const Array weights = output_for(options.weights, with_last(q_shape, inputs.k.from_end(1)));
  const Array lse = output_for(options.lse, {q_shape.begin(), q_shape.end() - 1});
  const std::string svg = options.heatmap.empty() ? "" : draw_heatmap(options, args, context);

  softlane_attention_args wanted = args;
  wanted.out = out;
  wanted.weights = weights;
  wanted.lse = lse;
  attention(wanted, context);

  Array reference;
  if (options.check) {
    args.out = reference = Array(out_shape, SOFTLANE_F64);
    attention(args, kReference);
  }

  OutputFiles files;
  if (!output.empty()) files.add_array(output, out);
  if (weights) files.add_array(options.weights, weights);
  if (lse) files.add_array(options.lse, lse);
  if (!svg.empty()) files.add(options.heatmap, svg);
  files.commit();
  operands.print_notes();
  if (options.check) {
    print_error(out, reference, context, std::ranges::any_of(paths, is_standard_output));
  }
}

}  // namespace softlane::cli
