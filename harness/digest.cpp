#include "harness/digest.h"

#include <bit>
#include <cmath>
#include <iomanip>

#include "harness/failure.h"

namespace softlane::harness {
namespace {

constexpr uint64_t kCorpusSeed = 1;

// 64-bit FNV-1a, over words of 32 bits.
class Hash {
 public:
  void add(uint32_t word) {
    for (int shift = 0; shift < 32; shift += 8) value_ = (value_ ^ (word >> shift & 0xFF)) * kPrime;
  }
  [[nodiscard]] uint64_t value() const { return value_; }

 private:
  static constexpr uint64_t kPrime = 0x100000001B3;
  uint64_t value_ = 0xCBF29CE484222325;
};

uint32_t canonical_bits(double value) {
  return std::isnan(value) ? 0x7FC00000 : std::bit_cast<uint32_t>(static_cast<float>(value));
}

uint64_t digest_of(const Kernel& kernel, const Context& context) {
  Hash hash;
  for (const Case& each : kernel.cases) {
    Trial trial(context, kCorpusSeed);
    each.run(trial);
    for (const Result& result : trial.results()) {
      for (int64_t i = 0; i < result.values.size(); ++i) hash.add(canonical_bits(result.values[i]));
    }
  }
  return hash.value();
}

}  // namespace

bool has_fma(Isa isa) {
  return isa == SOFTLANE_ISA_AVX2 || isa == SOFTLANE_ISA_AVX512 || isa == SOFTLANE_ISA_NEON;
}

std::vector<Digest> digests(const Corpus& corpus, const Context& context) {
  std::vector<Digest> result;
  Hash all;
  for (const Kernel& kernel : corpus) {
    const uint64_t value = digest_of(kernel, context);
    result.push_back({kernel.name, value});
    all.add(static_cast<uint32_t>(value));
    all.add(static_cast<uint32_t>(value >> 32));
  }
  result.push_back({"all", all.value()});
  return result;
}

std::string to_hex(uint64_t value) {
  return join(std::hex, std::setfill('0'), std::setw(16), value);
}

std::string to_text(const std::vector<Digest>& digests) {
  std::string text;
  for (const Digest& digest : digests) text += join(to_hex(digest.value), "  ", digest.name, '\n');
  return text;
}

}  // namespace softlane::harness
