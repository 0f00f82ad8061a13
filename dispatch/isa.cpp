#include "dispatch/isa.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "core/error.h"
#include "core/remembered.h"
#include "dispatch/cpu.h"

namespace softlane::detail {
namespace {

constexpr std::array kCompiledIsas{
#ifdef SOFTLANE_HAS_AVX512
    Isa{SOFTLANE_ISA_AVX512},
#endif
#ifdef SOFTLANE_HAS_AVX2
    Isa{SOFTLANE_ISA_AVX2},
#endif
#ifdef SOFTLANE_HAS_SSE4
    Isa{SOFTLANE_ISA_SSE4},
#endif
#ifdef SOFTLANE_HAS_NEON
    Isa{SOFTLANE_ISA_NEON},
#endif
#ifdef SOFTLANE_HAS_PORTABLE
    Isa{SOFTLANE_ISA_PORTABLE},
#endif
};

[[noreturn]] void fail_unavailable(const char* argument, const char* name) {
  std::string choices;
  for (const Isa isa : available_isas()) choices.append(softlane_isa_name(isa)).append(", ");
  fail_with(SOFTLANE_UNAVAILABLE_ISA, argument, "'", name,
            "' is not available on this CPU; choose from ", choices, "reference");
}

int64_t choose_default() {
  const char* forced = std::getenv("SOFTLANE_ISA");
  if (forced != nullptr && *forced != '\0') return isa_from_name("SOFTLANE_ISA", forced);
  if (available_isas().empty()) fail_unavailable("isa", softlane_isa_name(kCompiledIsas.back()));
  return available_isas().front();
}

}  // namespace

std::span<const Isa> available_isas() {
  // A CPU that runs one ISA of the list runs all after it.
  static constinit Remembered too_new;
  return std::span(kCompiledIsas).subspan(too_new.get([]() -> int64_t {
    return std::ranges::find_if(kCompiledIsas, cpu_runs) - kCompiledIsas.begin();
  }));
}

Isa resolve_isa(Isa requested) {
  if (requested == SOFTLANE_ISA_DEFAULT) {
    static constinit Remembered chosen;
    return static_cast<Isa>(chosen.get(choose_default));
  }
  if (requested != SOFTLANE_ISA_REFERENCE && std::ranges::count(available_isas(), requested) == 0) {
    fail_unavailable("isa", softlane_isa_name(requested));
  }
  return requested;
}

Isa isa_from_name(const char* argument, const char* name) {
  const auto is_named = [name](Isa isa) { return strcasecmp(name, softlane_isa_name(isa)) == 0; };
  if (is_named(SOFTLANE_ISA_REFERENCE)) return SOFTLANE_ISA_REFERENCE;
  for (const Isa isa : available_isas()) {
    if (is_named(isa)) return isa;
  }
  fail_unavailable(argument, name);
}

}  // namespace softlane::detail
