#include "cli/commands/softmax.h"

#include "cli/check/difference.h"
#include "cli/files/output.h"

namespace softlane::cli {

void run_softmax(const SoftmaxOptions& options) {
  const Context context = context_for(options);
  const std::string output = options.output.empty() && !options.check ? "-" : options.output;
  check_output_paths({output});

  Operands operands(options);
  const Array x = operands.floats(options.x, {"x"}, /*column_is_vector=*/true);
  const Array mask = operands.mask();
  check_array_format(output, x.shape());

  const Array out(x.shape());
  softlane_softmax_args args{.x = x,
                             .out = out,
                             .mask = mask,
                             .mask_true_hides = operands.mask_true_hides() ? 1 : 0,
                             .log = options.log ? 1 : 0,
                             .axis = options.axis,
                             .has_axis = 1,
                             .scale = options.scale.value_or(1),
                             .has_scale = 1};
  softmax(args, context);

  Array reference;
  if (options.check) {
    args.out = reference = Array(x.shape(), SOFTLANE_F64);
    softmax(args, kReference);
  }

  OutputFiles files;
  if (!output.empty()) files.add_array(output, out);
  files.commit();
  operands.print_notes();
  if (options.check) print_error(out, reference, context, is_standard_output(output));
}

}  // namespace softlane::cli
