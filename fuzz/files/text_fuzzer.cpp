// Matrices as text, and token files: any bytes give a result or a Failure. A matrix survives being
// written and read again, and no token becomes markup.
#include <cstdint>
#include <cstdlib>

#include "cli/check/difference.h"
#include "cli/files/failure.h"
#include "cli/files/table.h"
#include "cli/files/text.h"
#include "cli/files/tokens.h"
#include "cli/heatmap/label.h"

using namespace softlane::cli;

namespace {

void fuzz_table(std::string_view file, char decimal) {
  Notes notes;
  Array floats;
  try {
    floats = parse_table(file, {.decimal = decimal}, notes).converted(SOFTLANE_F32);
  } catch (const Failure&) {
    return;
  }
  const Array again = parse_table(format_table(floats, ','), {.decimal = '.'}, notes);
  if (difference(again.converted(SOFTLANE_F32), floats).largest != 0) std::abort();
}

void fuzz_tokens(std::string_view file, size_t count, bool csv) {
  Tokens tokens;
  try {
    tokens = parse_tokens(file, count, csv);
  } catch (const Failure&) {
    return;
  }
  if (tokens.size() != count) std::abort();
  for (const std::string& token : tokens) {
    const std::string markup = label_for(token).markup;
    if (markup.find_first_of("<>") != std::string::npos || printable(markup) != markup) {
      std::abort();
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  // The size chooses the options, so that the seeds can be plain files.
  fuzz_table(file, std::string_view("\0\0.,", 4)[size % 4]);
  fuzz_tokens(file, 1 + size % 5, size % 3 == 0);
  return 0;
}
