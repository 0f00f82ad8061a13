/* ggml calls a custom op on all its threads at once and gives them no barrier, so each thread makes
 * one-thread calls on its own part. How the work is cut never changes a bit of the result. */
#include "softlane_ggml.h"

#include <softlane/attention.h>

/* They travel as the bits of the node's user pointer, so nothing has to outlive the graph. */
typedef union {
  struct {
    float scale, softcap;
  } values;
  void* pointer;
} node_options;
typedef char pointers_hold_two_floats[sizeof(node_options) == sizeof(void*) ? 1 : -1];

static softlane_dtype dtype_of(const struct ggml_tensor* tensor) {
  switch (tensor->type) {
    case GGML_TYPE_F32:
      return SOFTLANE_F32;
    case GGML_TYPE_F16:
      return SOFTLANE_F16;
    case GGML_TYPE_BF16:
      return SOFTLANE_BF16;
    default:
      return SOFTLANE_NONE;
  }
}

/* One sequence, as [heads, tokens, dim]. ggml lists the innermost axis first, and counts bytes. */
static softlane_tensor sequence_of(const struct ggml_tensor* tensor, int64_t sequence,
                                   int heads_axis, int tokens_axis) {
  const int axes[3] = {heads_axis, tokens_axis, 0};
  softlane_tensor view = {.dtype = dtype_of(tensor), .rank = 3};
  if (tensor->data != NULL) view.data = (char*)tensor->data + sequence * tensor->nb[3];
  for (int i = 0; i < 3; ++i) {
    view.shape[i] = tensor->ne[axes[i]];
    view.strides[i] = (int64_t)(tensor->nb[axes[i]] / ggml_type_size(tensor->type));
  }
  return view;
}

/* Everything but `out`. */
static softlane_attention_args arguments_for(struct ggml_tensor* const* sources, int64_t sequence,
                                             node_options options) {
  const struct ggml_tensor* q = sources[0];
  const struct ggml_tensor* mask = sources[3];
  const int64_t kv_sequence = sequence / (q->ne[3] / sources[1]->ne[3]);
  softlane_attention_args args = {.struct_size = sizeof args,
                                  .q = sequence_of(q, sequence, 2, 1),
                                  .k = sequence_of(sources[1], kv_sequence, 2, 1),
                                  .v = sequence_of(sources[2], kv_sequence, 2, 1),
                                  .scale = options.values.scale,
                                  .has_scale = 1,
                                  .softcap = options.values.softcap};
  if (mask != NULL) {
    args.mask = sequence_of(mask, sequence % mask->ne[3], 2, 1);
    args.mask.shape[1] = q->ne[1]; /* its rows may be padded */
  }
  return args;
}

/* Keeps the indices first, first + step and so on, below `end`. An axis of size 1 broadcasts. */
static void slice(softlane_tensor* tensor, int axis, int64_t first, int64_t end, int64_t step) {
  if (tensor->shape[axis] <= 1) return;
  tensor->data = (char*)tensor->data +
                 first * tensor->strides[axis] * (int64_t)softlane_dtype_size(tensor->dtype);
  tensor->shape[axis] = (end - first + step - 1) / step;
  tensor->strides[axis] *= step;
}

static void slice_queries(softlane_attention_args* args, int axis, int64_t first, int64_t end,
                          int64_t step) {
  slice(&args->q, axis, first, end, step);
  slice(&args->out, axis, first, end, step);
  slice(&args->mask, axis, first, end, step);
}

/* A task is one KV head of one sequence, or one of its `parts`: enough to give each thread as many
 * tasks. Parts take every n-th query, which shares a causal mask's work out evenly. */
static void compute(struct ggml_tensor* result, int thread, int threads, void* user_data) {
  const node_options options = {.pointer = user_data};
  const softlane_context context = {.struct_size = sizeof context, .threads = 1};
  const struct ggml_tensor* q = result->src[0];
  const int64_t kv_heads = result->src[1]->ne[2];
  const int64_t group = q->ne[2] / kv_heads;
  const int64_t units = kv_heads * q->ne[3];
  int64_t parts = 1;
  while (units * parts % threads != 0) ++parts;

  for (int64_t task = thread; task < units * parts; task += threads) {
    const int64_t part = task / units;
    const int64_t sequence = task % units / kv_heads;
    const int64_t kv_head = task % kv_heads;
    softlane_attention_args args = arguments_for(result->src, sequence, options);
    args.out = sequence_of(result, sequence, 1, 2);
    slice(&args.k, 0, kv_head, kv_head + 1, 1);
    slice(&args.v, 0, kv_head, kv_head + 1, 1);
    slice_queries(&args, 0, kv_head * group, (kv_head + 1) * group, 1);

    const int axis = q->ne[1] >= group ? 1 : 0; /* a decode step has only heads to share out */
    if (part >= args.q.shape[axis]) continue;
    slice_queries(&args, axis, part, args.q.shape[axis], parts);
    if (softlane_attention(&args, &context) != SOFTLANE_OK) {
      GGML_ABORT("softlane: %s", softlane_last_error()); /* a custom op cannot return an error */
    }
  }
}

static bool divides(int64_t divisor, int64_t number) {
  return divisor > 0 && number % divisor == 0;
}

static bool is_supported(struct ggml_tensor* const* sources, node_options options) {
  const struct ggml_tensor* q = sources[0];
  const struct ggml_tensor* mask = sources[3];
  for (int i = 0; i < 4; ++i) {
    if (sources[i] == NULL ? i < 3 : dtype_of(sources[i]) == SOFTLANE_NONE) return false;
  }
  if (q->ne[3] < 1 || !divides(sources[1]->ne[3], q->ne[3])) return false;
  if (sources[1]->ne[3] != sources[2]->ne[3] || !divides(sources[1]->ne[2], q->ne[2])) return false;
  if (mask != NULL && (mask->ne[1] < q->ne[1] || !divides(mask->ne[3], q->ne[3]))) return false;

  /* The workspace query makes all of softlane's checks of shapes and options, and reads no data. */
  const softlane_context context = {.struct_size = sizeof context, .threads = 1};
  const int64_t out_shape[3] = {q->ne[2], q->ne[1], sources[2]->ne[0]};
  softlane_attention_args args = arguments_for(sources, 0, options);
  args.out = softlane_dense(NULL, SOFTLANE_F32, 3, out_shape);
  size_t bytes = 0;
  return softlane_attention_workspace_size(&args, &context, &bytes) == SOFTLANE_OK;
}

struct ggml_tensor* softlane_ggml_attention(struct ggml_context* context, struct ggml_tensor* q,
                                            struct ggml_tensor* k, struct ggml_tensor* v,
                                            struct ggml_tensor* mask, float scale, float softcap) {
  struct ggml_tensor* sources[4] = {q, k, v, mask};
  const node_options options = {.values = {scale, softcap}};
  if (!is_supported(sources, options)) return NULL;
  return ggml_custom_4d(context, GGML_TYPE_F32, v->ne[0], q->ne[2], q->ne[1], q->ne[3], sources,
                        mask != NULL ? 4 : 3, compute, GGML_N_TASKS_MAX, options.pointer);
}
