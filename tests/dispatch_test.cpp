// The way from an ISA and a CPU's features to a table of kernels.
#include <gtest/gtest.h>

#include "dispatch/kernels.h"

namespace softlane::detail {

constexpr Features kDot = 1 << 20;
constexpr Features kMatrix = 1 << 21;

struct PlainTable {
  int number;
};

struct ExtendedTable {
  static constexpr Extension kExtensions[] = {{SOFTLANE_ISA_NEON, kDot | kMatrix},
                                              {SOFTLANE_ISA_NEON, kDot}};
  int number;
};

#define SOFTLANE_TEST_TABLE(Table, isa, extra, number) \
  template <>                                          \
  const Table& compiled_kernels<Table, isa, extra>() { \
    static constexpr Table kTable{number};             \
    return kTable;                                     \
  }
SOFTLANE_TEST_TABLE(PlainTable, SOFTLANE_ISA_NEON, 0, 1)
SOFTLANE_TEST_TABLE(PlainTable, SOFTLANE_ISA_PORTABLE, 0, 2)
SOFTLANE_TEST_TABLE(ExtendedTable, SOFTLANE_ISA_NEON, 0, 3)
SOFTLANE_TEST_TABLE(ExtendedTable, SOFTLANE_ISA_NEON, kDot, 4)
SOFTLANE_TEST_TABLE(ExtendedTable, SOFTLANE_ISA_NEON, kDot | kMatrix, 5)
SOFTLANE_TEST_TABLE(ExtendedTable, SOFTLANE_ISA_PORTABLE, 0, 6)

namespace {

template <class Table>
int chosen(Isa isa, Features features) {
  return kernels_among<Table, SOFTLANE_ISA_NEON, SOFTLANE_ISA_PORTABLE>(isa, features).number;
}

TEST(Dispatch, TakesTheBestExtensionThatTheCpuHas) {
  EXPECT_EQ(chosen<ExtendedTable>(SOFTLANE_ISA_NEON, kNeon), 3);
  EXPECT_EQ(chosen<ExtendedTable>(SOFTLANE_ISA_NEON, kNeon | kMatrix), 3);
  EXPECT_EQ(chosen<ExtendedTable>(SOFTLANE_ISA_NEON, kNeon | kDot), 4);
  EXPECT_EQ(chosen<ExtendedTable>(SOFTLANE_ISA_NEON, kNeon | kDot | kMatrix), 5);
  EXPECT_EQ(chosen<ExtendedTable>(SOFTLANE_ISA_PORTABLE, kNeon | kDot | kMatrix), 6);
}

TEST(Dispatch, InheritsATableThatNoExtensionReplaces) {
  EXPECT_EQ(chosen<PlainTable>(SOFTLANE_ISA_NEON, kNeon | kDot | kMatrix), 1);
  EXPECT_EQ(chosen<PlainTable>(SOFTLANE_ISA_PORTABLE, kNeon | kDot), 2);
}

}  // namespace
}  // namespace softlane::detail
