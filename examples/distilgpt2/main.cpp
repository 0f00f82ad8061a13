// Runs causal attention on one layer of distilgpt2, and prints the ISA, the time, the speed-up over
// plain scalar loops and the error. Its argument is the folder that holds the tensors.
#include <cstdio>
#include <exception>
#include <string>

#include "cli/check/difference.h"
#include "cli/files/input.h"
#include "measure/scalar.h"
#include "measure/timing.h"

namespace {

using namespace softlane;
using cli::Array;

Array load(const std::string& folder, const std::string& name) {
  cli::Notes notes;
  return cli::read_array(folder + "/" + name + ".npy", {}, {}, notes).converted(SOFTLANE_F32);
}

float* floats(const Tensor& tensor) { return static_cast<float*>(tensor.data); }

void run(const std::string& folder) {
  const Array q = load(folder, "q");
  const Array k = load(folder, "k");
  const Array v = load(folder, "v");
  const Array out(q.shape());
  const Array scalar_out(q.shape());
  const Array exact(q.shape(), SOFTLANE_F64);

  const auto attend = [&](const Array& into, const Context& context) {
    attention({.q = q, .k = k, .v = v, .out = into, .causal = SOFTLANE_CAUSAL}, context);
  };
  attend(exact, cli::kReference);

  const measure::AttentionWorkload shape{.q_heads = q.from_end(2),
                                         .kv_heads = k.from_end(2),
                                         .n = q.from_end(1),
                                         .m = k.from_end(1),
                                         .d = q.from_end(0),
                                         .causal = true};
  const std::vector<double> seconds = measure::best_seconds(
      {[&] { attend(out, {.threads = 1}); },
       [&] {
         measure::scalar_attention(shape, floats(q), floats(k), floats(v), floats(scalar_out));
       }},
      /*seconds=*/0.5);

  std::printf("Causal attention in distilgpt2's first layer; [heads, tokens, dim] = %s\n",
              cli::to_text(q.shape()).c_str());
  std::printf("isa:      %s, on %s\n", softlane_isa_name(default_isa()), softlane_cpu_name());
  std::printf("time:     %.1f us on one thread\n", 1e6 * seconds[0]);
  std::printf("speed-up: %.1fx over plain scalar f32 loops (%.1f us)\n", seconds[1] / seconds[0],
              1e6 * seconds[1]);
  std::printf("error against the f64 reference:\n");
  const auto print_error = [&](const char* name, const Array& result) {
    const cli::Difference error = cli::difference(result, exact);
    std::printf("  %-12s  RMS %.1e, largest %.1e\n", name, error.rms, error.largest);
  };
  print_error("softlane", out);
  print_error("PyTorch", load(folder, "pytorch_out"));
  print_error("scalar loops", scalar_out);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    run(argc > 1 ? argv[1] : "examples/distilgpt2");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "distilgpt2: %s\n", error.what());
    return 1;
  }
}
