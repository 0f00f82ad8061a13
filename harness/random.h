// Seeded choices that are the same on every platform, which the standard distributions are not.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <utility>

namespace softlane::harness {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}
  // Each choice takes a byte of `script` while they last, so that a fuzzer can steer them.
  explicit Random(std::span<const uint8_t> script) : script_(script) {}

  // SplitMix64.
  uint64_t bits() {
    uint64_t x = state_ += 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  }

  // Both ends included.
  int64_t between(int64_t lowest, int64_t highest) {
    const auto count = static_cast<uint64_t>(highest - lowest) + 1;
    uint64_t draw = bits();
    if (!script_.empty()) {
      draw = count <= 256 ? script_.front() : draw >> 8 << 8 | script_.front();
      script_ = script_.subspan(1);
    }
    return lowest + static_cast<int64_t>(draw % count);
  }

  bool one_in(int64_t count) { return between(1, count) == count; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  template <class T>
  void shuffle(std::span<T> items) {
    for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[between(0, i)]);
  }

 private:
  uint64_t state_ = 0;
  std::span<const uint8_t> script_;
};

}  // namespace softlane::harness
