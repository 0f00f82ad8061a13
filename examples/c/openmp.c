/* Attention on OpenMP's threads and in the caller's workspace: softlane starts no thread and
 * allocates nothing. */
#include <omp.h>
#include <softlane/softlane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kHeads = 8, kTokens = 128, kDim = 64, kElements = kHeads * kTokens * kDim };

static void parallel_for(void* pool, softlane_task task, void* task_data, size_t count) {
  (void)pool;
#pragma omp parallel for schedule(static, 1)
  for (size_t index = 0; index < count; ++index) task(task_data, index);
}

static void check(softlane_status status) {
  if (status == SOFTLANE_OK) return;
  fprintf(stderr, "%s\n", softlane_last_error());
  exit(1);
}

int main(void) {
  static float x[kElements];
  static float out[kElements];
  static float alone[kElements];
  for (int i = 0; i < kElements; ++i) x[i] = (float)(i % 23 - 11) / 8;
  const int64_t shape[] = {kHeads, kTokens, kDim};
  softlane_attention_args args = {.struct_size = sizeof args, .causal = SOFTLANE_CAUSAL};
  args.q = args.k = args.v = softlane_dense(x, SOFTLANE_F32, 3, shape);
  args.out = softlane_dense(out, SOFTLANE_F32, 3, shape);

  softlane_context context = {.struct_size = sizeof context,
                              .threads = omp_get_max_threads(),
                              .parallel_for = parallel_for};
  size_t bytes = 0;
  check(softlane_attention_workspace_size(&args, &context, &bytes));
  context.workspace = malloc(bytes);
  context.workspace_size = bytes;
  check(softlane_attention(&args, &context));
  free(context.workspace);

  const softlane_context one_thread = {.struct_size = sizeof one_thread, .threads = 1};
  args.out.data = alone;
  check(softlane_attention(&args, &one_thread));
  const int same = memcmp((const void*)out, (const void*)alone, sizeof out) == 0;
  printf("%d threads and 1 thread give %s bits\n", context.threads, same ? "the same" : "other");
  return same ? 0 : 1;
}
