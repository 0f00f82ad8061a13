/* Causal attention over three tokens, from plain C. */
#include <softlane/softlane.h>
#include <stdio.h>

int main(void) {
  const float tokens[3][2] = {{1, 0}, {0, 1}, {1, 1}};
  const float values[3][2] = {{1, 2}, {3, 4}, {5, 6}};
  float out[3][2];
  const int64_t shape[] = {3, 2};

  const softlane_attention_args args = {
      .struct_size = sizeof args,
      .q = softlane_dense(tokens, SOFTLANE_F32, 2, shape),
      .k = softlane_dense(tokens, SOFTLANE_F32, 2, shape),
      .v = softlane_dense(values, SOFTLANE_F32, 2, shape),
      .out = softlane_dense(out, SOFTLANE_F32, 2, shape),
      .causal = SOFTLANE_CAUSAL,
  };
  if (softlane_attention(&args, NULL) != SOFTLANE_OK) {
    fprintf(stderr, "%s\n", softlane_last_error());
    return 1;
  }
  for (int token = 0; token < 3; ++token) printf("%.4f %.4f\n", out[token][0], out[token][1]);
  return 0;
}
