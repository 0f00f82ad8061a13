#include "ops/attention/plan_overrides.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/remembered.h"

namespace softlane::detail {
namespace {

template <class Field>
bool read_setting(std::string_view word, std::string_view name, Field& field) {
  if (!word.starts_with(name)) return false;
  const char* end = word.data() + word.size();
  const auto [last, error] = std::from_chars(word.data() + name.size(), end, field);
  return error == std::errc() && last == end && field >= 0;
}

}  // namespace

PlanOverrides parse_plan_overrides(const char* text) {
  PlanOverrides forced;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    if (word == "print") {
      forced.print = 1;
    } else if (!read_setting(word, "rows=", forced.rows) &&
               !read_setting(word, "heads=", forced.heads) &&
               !read_setting(word, "split=", forced.split) &&
               !read_setting(word, "few_rows=", forced.few_rows)) {
      fail("SOFTLANE_PLAN", "'", std::string(word),
           "' is not print, rows=N, heads=N, split=N or few_rows=N");
    }
  }
  return forced;
}

PlanOverrides plan_overrides() {
  // Remembered holds a number that is not negative, and the last two bytes stay 0.
  static_assert(sizeof(PlanOverrides) == 6);
  static constinit Remembered packed;
  const int64_t bits = packed.get([] {
    const char* text = std::getenv("SOFTLANE_PLAN");
    const PlanOverrides forced = parse_plan_overrides(text != nullptr ? text : "");
    int64_t number = 0;
    std::memcpy(&number, &forced, sizeof forced);
    return number;
  });
  PlanOverrides forced;
  std::memcpy(static_cast<void*>(&forced), &bits, sizeof forced);
  return forced;
}

}  // namespace softlane::detail
