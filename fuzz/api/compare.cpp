#include "compare.h"

#include <cmath>

#include "support/attention_model.h"

namespace softlane::test {

int64_t any_size(Random& random) { return random.between(0, random.pick({2, 5, 20, 70})); }

Array any_input(const Shape& shape, Random& random, double deviation) {
  const softlane_dtype type = any_float_type(random);
  const Array array = Array::normal(shape, random.bits(), type, deviation);
  return random.one_in(2) ? array.scattered(random) : array;
}

Array any_output(const Shape& shape, Random& random) {
  const Array array(shape, any_float_type(random));
  return random.one_in(2) ? array.scattered(random) : array;
}

void compare(const ErasedCall& call, Random& random, Context context) {
  constexpr double kTolerance = 1e-4;
  check(call.run(sized(Context{.isa = SOFTLANE_ISA_REFERENCE})));
  std::vector<Array> expected;
  for (const Array& output : call.outputs) {
    expected.push_back(output.copy());
    output.fill(kNaN);
  }
  size_t bytes = 0;
  check(call.measure(sized(context), bytes));
  check(call.run(sized(TightContext(context, bytes).context)));
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::vector<double> values = expected[i].values();
    require(within(call.outputs[i], expected[i], [&](int64_t at) {
      return kTolerance * (1 + std::abs(values[at])) +
             2 * rounding_error(expected[i].dtype(), values[at]);
    }));
  }
  if (random.one_in(2)) try_spoiled(call, random, context);
}

}  // namespace softlane::test
