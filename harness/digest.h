// Digests of the corpus's results on fixed inputs. They show that two machines give the same bits,
// not that the bits are right.
#pragma once

#include <string>
#include <vector>

#include "harness/corpus.h"

namespace softlane::harness {

// Whether the ISA has fused multiply-add, and so promises the same bits as the others that have.
bool has_fma(Isa isa);

struct Digest {
  std::string name;
  uint64_t value;
};

// One for each kernel, and then one named "all". Every NaN counts as the same.
std::vector<Digest> digests(const Corpus& corpus, const Context& context);

std::string to_hex(uint64_t value);

// A line for each: the form of harness/digests.txt.
std::string to_text(const std::vector<Digest>& digests);

}  // namespace softlane::harness
