#include "cli/commands/operands.h"

#include <cmath>
#include <cstdio>
#include <limits>

#include "cli/check/difference.h"
#include "cli/files/failure.h"
#include "cli/files/text.h"

namespace softlane::cli {
namespace {

constexpr double kLowestFloat = std::numeric_limits<float>::lowest();

Array to_floats(Array array) {
  const softlane_dtype dtype = array.dtype();
  if (dtype == SOFTLANE_F32 || dtype == SOFTLANE_F16 || dtype == SOFTLANE_BF16) return array;
  Array floats = array.converted(SOFTLANE_F32);
  for (int64_t i = 0; i < array.size(); ++i) {
    if (std::isinf(floats[i]) && !std::isinf(array[i])) {
      fail("element ", to_text(coordinates(i, array.shape())), ", ", array[i],
           ", is too large for float32");
    }
  }
  return floats;
}

int64_t count_of(const Array& array, double value) {
  int64_t count = 0;
  for (int64_t i = 0; i < array.size(); ++i) count += array[i] == value ? 1 : 0;
  return count;
}

}  // namespace

Context context_for(const CommonOptions& options) {
  return {.isa = options.isa.empty() ? default_isa() : isa_from_name(options.isa),
          .threads = options.threads};
}

Array Operands::read(const std::string& source, const Choice& choice, bool column_is_vector) {
  TableOptions table{.column_is_vector = column_is_vector};
  if (!options_.decimal.empty()) table.decimal = options_.decimal == "comma" ? ',' : '.';
  return read_array(source, choice, table, notes_);
}

Array Operands::floats(const std::string& source, const Choice& choice, bool column_is_vector) {
  Array array = read(source, choice, column_is_vector);
  return at_place(source, [&] {
    if (array.dtype() == SOFTLANE_BOOL)
      fail("holds true and false, but ", choice.name, " takes numbers");
    return to_floats(std::move(array));
  });
}

bool Operands::is_boolean(const Array& mask) {
  const std::string& kind = options_.mask_kind;
  if (mask.dtype() == SOFTLANE_BOOL) {
    if (kind == "additive") fail("holds true and false, which --mask-kind additive cannot add");
    return true;
  }
  if (kind == "additive") return false;

  const int64_t ones = count_of(mask, 1);
  const bool only_bits = ones + count_of(mask, 0) == mask.size();
  if (!kind.empty()) {
    if (!only_bits) fail("holds more than 0 and 1, which --mask-kind ", kind, " needs");
    return true;
  }
  if (!only_bits || mask.size() == 0) return false;
  if (mask.dtype() != SOFTLANE_I64) {
    if (ones == 0) return false;
    fail(
        "holds only 0.0 and 1.0; pass --mask-kind visible if 1 marks what is seen, hidden if it "
        "marks what is not, or additive");
  }
  if (ones == 0) {
    fail("holds only 0; pass --mask-kind additive to hide nothing, or visible to hide everything");
  }
  notes_.push_back(options_.mask + ": read as 1 for visible and 0 for hidden (see --mask-kind)");
  return true;
}

Array Operands::mask() {
  if (options_.mask.empty()) return {};
  Array mask = read(options_.mask, {"mask"}, /*column_is_vector=*/true);
  return at_place(options_.mask, [&] {
    if (is_boolean(mask)) return mask.converted(SOFTLANE_BOOL);
    // Models pad with their type's lowest value, and mean it to stay finite.
    for (int64_t i = 0; mask.dtype() == SOFTLANE_F64 && i < mask.size(); ++i) {
      if (mask[i] < kLowestFloat && std::isfinite(mask[i])) mask.set(i, kLowestFloat);
    }
    return to_floats(std::move(mask));
  });
}

void Operands::print_notes() const {
  for (const std::string& note : notes_) {
    std::fprintf(stderr, "softlane: note: %s\n", printable(note).c_str());
  }
}

void print_error(const Array& actual, const Array& reference, const Context& context,
                 bool to_standard_error) {
  const Difference error = difference(actual, reference);
  std::fprintf(to_standard_error ? stderr : stdout,
               "%s against the f64 reference: largest error %.2e, RMS error %.2e\n",
               softlane_isa_name(context.isa), error.largest, error.rms);
}

}  // namespace softlane::cli
