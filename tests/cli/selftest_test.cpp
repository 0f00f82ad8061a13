// selftest can fail, passes here, and gives the committed digests on every ISA with FMA.
#include <cmath>

#include "cli/selftest/digest.h"
#include "cli/selftest/verdict.h"
#include "command.h"
#include "support/isa_test.h"

namespace softlane::cli {
namespace {

// A kernel whose one result is 1 on the reference, and `value` on an ISA.
Kernel giving(double value) {
  const auto run = [=](Trial& t) {
    Array& out = t.output({1});
    out.set(0, t.is_reference() ? 1 : value);
    t.allow(out, [](int64_t) { return 2 * kEpsilon; });
  };
  return {"kernel", {{"case", run}}};
}

TEST(Selftest, FailsPastTheBound) {
  const auto passes = [](double value) { return judge(giving(value), {Context{}}, 1)[0].passed(); };
  EXPECT_TRUE(passes(1 + 2 * kEpsilon));
  EXPECT_FALSE(passes(1 + 3 * kEpsilon));
  EXPECT_FALSE(passes(HUGE_VAL));
  EXPECT_FALSE(passes(NAN));
}

TEST(Selftest, ADigestSeesEveryBitButANans) {
  const auto digest = [](double value) { return digests({giving(value)}, {}).back().value; };
  EXPECT_NE(digest(1), digest(1 + kEpsilon));
  EXPECT_NE(digest(0.0), digest(-0.0));
  EXPECT_EQ(digest(NAN), digest(-std::nan("0x7000000000000")));
}

TEST_F(Command, SelftestPassesAndNamesWhatItSkipped) {
  const std::string report = printed("selftest --seed 7");
  EXPECT_TRUE(mentions(report, "seed: 7\n"));
  EXPECT_TRUE(report.ends_with("\npassed\n")) << report;
  const std::vector<Isa> available = available_isas();
  for (Isa isa = SOFTLANE_ISA_PORTABLE; isa <= SOFTLANE_ISA_NEON; ++isa) {
    EXPECT_EQ(static_cast<bool>(mentions(report, join("skipped: ", softlane_isa_name(isa)))),
              std::ranges::count(available, isa) == 0);
  }
}

SOFTLANE_ISA_SUITE(Digests);

TEST_P(Digests, AreTheCommittedOnesOnAnyThreads) {
  const std::string found = to_text(digests(corpus(), context()));
  EXPECT_EQ(to_text(digests(corpus(), context(3))), found);
  if (has_fma(GetParam())) {
    EXPECT_EQ(found, contents(SOFTLANE_SOURCE_DIR "/tests/cli/digests.txt"))
        << "If the bits are meant to change, build the target update_digests.";
  }
}

}  // namespace
}  // namespace softlane::cli
