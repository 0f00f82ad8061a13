// What attend and softmax share: their common options, and files turned into the library's types.
#pragma once

#include <optional>
#include <string>

#include "cli/files/input.h"

namespace softlane::cli {

struct CommonOptions {
  std::string output;
  std::string mask;
  std::string mask_kind;  // "visible", "hidden" or "additive"; by default, what the file shows
  std::string decimal;    // "point" or "comma"; likewise
  std::optional<float> scale;
  bool check = false;
  std::string isa;
  int32_t threads = 0;
};

Context context_for(const CommonOptions& options);

class Operands {
 public:
  explicit Operands(const CommonOptions& options) : options_(options) {}

  // F16 and BF16 stay as they are, and other types become F32.
  Array floats(const std::string& source, const Choice& choice, bool column_is_vector);
  // BOOL or a float type; absent without the option.
  Array mask();
  [[nodiscard]] bool mask_true_hides() const { return options_.mask_kind == "hidden"; }

  // Notes wait until the run has succeeded, so that a failure is one line.
  void print_notes() const;

 private:
  Array read(const std::string& source, const Choice& choice, bool column_is_vector);
  bool is_boolean(const Array& mask);

  const CommonOptions& options_;
  Notes notes_;
};

// Prints the line of --check, away from a result on the standard output.
void print_error(const Array& actual, const Array& reference, const Context& context,
                 bool to_standard_error);

}  // namespace softlane::cli
