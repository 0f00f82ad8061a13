#include "core/check_memory.h"

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <set>

#include "core/error.h"
#include "softlane/softlane.hpp"

namespace softlane::test {
namespace {

std::array<float, 4096> memory;

Tensor at(int64_t offset, Sizes shape, Sizes strides = {}) {
  return view(memory.data() + offset, shape, strides);
}

// The message, or nothing if the tensors are accepted.
std::string verdict(const Tensor& in, const Tensor& out, bool in_place = false,
                    const Context& context = {}) {
  try {
    detail::check_memory({{"in", in}}, {{"out", out, in_place ? &in : nullptr}}, context);
  } catch (const detail::Failure& failure) {
    return failure.what();
  }
  return "";
}

TEST(CheckMemory, NeighboursAreApartAndOneSharedElementIsNot) {
  EXPECT_EQ(verdict(at(0, {4, 8}), at(32, {4, 8})), "");
  EXPECT_EQ(verdict(at(0, {4, 8}), at(31, {4, 8})), "out: overlaps in");
  EXPECT_EQ(verdict(at(40, {9}, {-1}), at(0, {32})), "");
  EXPECT_EQ(verdict(at(40, {10}, {-1}), at(0, {32})), "out: overlaps in");
  EXPECT_EQ(verdict(at(0, {0, 8}), at(0, {4, 8})), "");
}

TEST(CheckMemory, SlicesOfAFusedBufferAreApart) {
  EXPECT_EQ(verdict(at(0, {2, 5, 4}, {4, 24, 1}), at(8, {2, 5, 4}, {4, 24, 1})), "");
  EXPECT_EQ(verdict(at(0, {2, 5, 4}, {4, 24, 1}), at(7, {2, 5, 4}, {4, 24, 1})),
            "out: overlaps in");
}

TEST(CheckMemory, InPlaceMeansTheVerySameView) {
  EXPECT_EQ(verdict(at(0, {4, 4}), at(0, {4, 4}), true), "");
  EXPECT_EQ(verdict(at(0, {4, 4}), at(0, {4, 4})), "out: overlaps in");
  EXPECT_EQ(verdict(at(0, {4, 4}), at(0, {4, 4}, {1, 4}), true), "out: overlaps in");
}

TEST(CheckMemory, NamesBadAddressesAndWorkspaces) {
  const auto* odd = reinterpret_cast<const char*>(memory.data()) + 2;
  EXPECT_TRUE(verdict(view(odd, SOFTLANE_F32, {4}), at(64, {4})).starts_with("in: "));
  EXPECT_TRUE(verdict(at(0, {4}), view(nullptr, SOFTLANE_F32, {4})).starts_with("out: "));
  EXPECT_TRUE(verdict(at(0, {4}), at(64, {4}, {0})).starts_with("out: "));
  EXPECT_EQ(verdict(at(0, {4}), at(8, {4}), false, {.workspace = &memory[4], .workspace_size = 16}),
            "");
  EXPECT_EQ(verdict(at(0, {4}), at(8, {4}), false, {.workspace = &memory[4], .workspace_size = 17}),
            "workspace: overlaps out");
}

TEST(CheckMemory, ARowOfBlocksTakesItsOwnBytes) {
  const auto blocks = [](softlane_dtype dtype, int64_t first, int64_t stride) {
    return view(reinterpret_cast<char*>(memory.data()) + first, dtype, {2, 32}, {stride, 1});
  };
  EXPECT_EQ(verdict(blocks(SOFTLANE_Q4_0, 1, 18), blocks(SOFTLANE_Q4_0, 37, 18)), "");
  EXPECT_EQ(verdict(blocks(SOFTLANE_Q4_0, 0, 52), blocks(SOFTLANE_Q8_0, 18, 52)), "");
  EXPECT_EQ(verdict(blocks(SOFTLANE_Q8_0, 0, 34), blocks(SOFTLANE_Q8_0, 67, 34)),
            "out: overlaps in");
  EXPECT_EQ(verdict(at(64, {4}), blocks(SOFTLANE_Q8_0, 0, 33)),
            "out: its strides make elements overlap");
}

std::multiset<const char*> bytes_of(const Tensor& tensor) {
  std::multiset<const char*> bytes;
  const auto size = static_cast<int64_t>(softlane_dtype_size(tensor.dtype));
  for (int64_t row = 0; row < tensor.shape[0]; ++row) {
    for (int64_t byte = 0; byte < tensor.shape[1] * size; ++byte) {
      const int64_t element = row * tensor.strides[0] + byte / size * tensor.strides[1];
      bytes.insert(static_cast<const char*>(tensor.data) + element * size + byte % size);
    }
  }
  return bytes;
}

TEST(CheckMemory, NeverAcceptsAnOutputThatSharesAByte) {
  std::minstd_rand random(1);
  const auto from = [&](int64_t low, int64_t high) -> int64_t {
    return low + static_cast<int64_t>(random()) % (high - low + 1);
  };
  const auto any_view = [&] {
    return view(&memory[from(200, 216)], from(0, 1) != 0 ? SOFTLANE_F32 : SOFTLANE_F16,
                {from(1, 4), from(1, 3)}, {from(-3, 3) * 4, from(-2, 2)});
  };
  int accepted = 0;
  for (int trial = 0; trial < 4000; ++trial) {
    const Tensor in = any_view();
    const Tensor out = any_view();
    if (!verdict(in, out).empty()) continue;
    ++accepted;
    const auto read = bytes_of(in);
    const auto written = bytes_of(out);
    for (const char* byte : written) ASSERT_EQ(written.count(byte) + read.count(byte), 1U) << trial;
  }
  EXPECT_GT(accepted, 1000);
}

}  // namespace
}  // namespace softlane::test
