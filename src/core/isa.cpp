#include "core/isa.h"

#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "core/error.h"
#include "core/remembered.h"

namespace softlane::detail {
namespace {

[[noreturn]] void fail_unavailable(const char* argument, const char* name) {
  std::string choices;
  for (const Isa isa : available_isas()) choices.append(isa_name(isa)).append(", ");
  fail_with(SOFTLANE_UNAVAILABLE_ISA, argument, "'", name,
            "' is not available on this CPU; choose from ", choices, "reference");
}

int64_t choose_default() {
  const char* forced = std::getenv("SOFTLANE_ISA");
  if (forced != nullptr && *forced != '\0') return isa_from_name("SOFTLANE_ISA", forced);
  if (available_isas().empty()) fail_unavailable("isa", "default");
  return available_isas().front();
}

}  // namespace

Isa resolve_isa(Isa requested) {
  if (requested == SOFTLANE_ISA_DEFAULT) {
    static constinit Remembered chosen;
    return static_cast<Isa>(chosen.get(choose_default));
  }
  if (requested != SOFTLANE_ISA_REFERENCE && std::ranges::count(available_isas(), requested) == 0) {
    fail_unavailable("isa", isa_name(requested));
  }
  return requested;
}

Isa isa_from_name(const char* argument, const char* name) {
  const auto is_named = [name](Isa isa) { return strcasecmp(name, isa_name(isa)) == 0; };
  if (is_named(SOFTLANE_ISA_REFERENCE)) return SOFTLANE_ISA_REFERENCE;
  for (const Isa isa : available_isas()) {
    if (is_named(isa)) return isa;
  }
  fail_unavailable(argument, name);
}

}  // namespace softlane::detail
