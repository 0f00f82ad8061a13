// Highway's own detection lives in its compiled library, and its SSE4 level demands AES, which
// Nehalem lacks and no kernel uses. So the feature bits are read here.
#include "dispatch/cpu.h"

#include <array>
#include <fstream>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace softlane::detail {
namespace {

#if defined(__x86_64__)

struct Leaf {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

Leaf cpuid(unsigned number) {
  Leaf leaf;
  __get_cpuid_count(number, 0, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
  return leaf;
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// The register files that the operating system saves on a context switch.
unsigned saved_registers() {
  if (!has_all(cpuid(1).ecx, bit_OSXSAVE)) return 0;
  unsigned low = 0;
  unsigned high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

// Each level asks for all that Highway's target attribute lets the compiler use.
bool runs_native(softlane_isa isa) {
  constexpr unsigned kYmmState = 0x06;
  constexpr unsigned kZmmState = 0xE0;
  switch (isa) {
    case SOFTLANE_ISA_SSE4:
      return has_all(cpuid(1).ecx, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT);
    case SOFTLANE_ISA_AVX2:
      return runs_native(SOFTLANE_ISA_SSE4) && has_all(saved_registers(), kYmmState) &&
             has_all(cpuid(1).ecx, bit_AVX | bit_FMA | bit_F16C) &&
             has_all(cpuid(7).ebx, bit_AVX2 | bit_BMI | bit_BMI2);
    case SOFTLANE_ISA_AVX512:
      return runs_native(SOFTLANE_ISA_AVX2) && has_all(saved_registers(), kZmmState) &&
             has_all(cpuid(7).ebx,
                     bit_AVX512F | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW | bit_AVX512CD);
    default:
      return false;
  }
}

std::string read_name() {
  const std::array brand{cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004), Leaf{}};
  return reinterpret_cast<const char*>(brand.data());
}

#else

// NEON is part of every AArch64 CPU, and is compiled for no other.
bool runs_native(softlane_isa isa) { return isa == SOFTLANE_ISA_NEON; }

// Linux gives Arm cores numbers rather than a name.
std::string read_name() {
  std::ifstream info("/proc/cpuinfo");
  std::string name;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const std::string value = line.substr(line.find(':') + 1);
    if (line.starts_with("CPU implementer")) name += "Arm, implementer" + value;
    if (line.starts_with("CPU part")) name += ", part" + value;
  }
  return name;
}

#endif

}  // namespace

bool cpu_runs(softlane_isa isa) { return isa == SOFTLANE_ISA_PORTABLE || runs_native(isa); }

const char* cpu_name() {
  static const std::string name = [] {
    const std::string padded = read_name();
    const size_t first = padded.find_first_not_of(' ');
    if (first == std::string::npos) return std::string("unknown");
    return padded.substr(first, padded.find_last_not_of(' ') + 1 - first);
  }();
  return name.c_str();
}

}  // namespace softlane::detail
