// softlane bench. Only what it reports is tested here, never how fast anything is.
#include <nlohmann/json.hpp>

#include "command.h"
#include "softlane/softlane.hpp"

namespace softlane::cli {
namespace {

using Bench = Command;

TEST_F(Bench, PrintsARowForEachIsa) {
  const Outcome outcome = shell("softlane bench --shape rows=4,cols=50 --seconds 0.001");
  ASSERT_EQ(outcome.status, 0) << outcome.error;
  EXPECT_EQ(outcome.error, "[1/1] rows=4,cols=50\n");
  EXPECT_TRUE(mentions(outcome.out, softlane_cpu_name()));
  EXPECT_TRUE(mentions(outcome.out, "% of memcpy"));
  for (const Isa isa : available_isas()) EXPECT_TRUE(mentions(outcome.out, softlane_isa_name(isa)));
}

TEST_F(Bench, JsonCountsTheWorkOfEachShapeSlow) {
  const std::string isa = softlane_isa_name(default_isa());
  const auto rows = nlohmann::json::parse(printed(
      "bench decode256 --shape batch=2,heads=4,kv_heads=2,n=3,m=5,d=8,causal --shape cols=100 "
      "--seconds 0.001 --json --isa " +
      isa))["results"];
  const std::vector<std::pair<std::string, double>> expected = {
      {"read bandwidth", 2 * 3 * 256 * 64 * 4},
      {"FMA peak", 4 * 2 * 4 * (3 + 4 + 5) * 8},
      {"memcpy", 100 * 4}};
  ASSERT_EQ(rows.size(), expected.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    EXPECT_EQ(rows[i]["isa"], isa);
    EXPECT_EQ(rows[i]["limit"], expected[i].first);
    EXPECT_NEAR(rows[i]["rate"].get<double>() * 1e9 * rows[i]["seconds"].get<double>(),
                expected[i].second, 0.01);
    EXPECT_GT(rows[i]["share_of_limit"].get<double>(), 0);
    EXPECT_GT(rows[i]["speedup_over_scalar"].get<double>(), 0);
  }
}

TEST_F(Bench, RefusesBadOptionsBeforeItTimesAnything) {
  const std::pair<const char*, const char*> cases[] = {
      {"bert brt", "'brt' is not one of minilm"},
      {"bert --shape n=8", "--shape: needs d="},
      {"--shape n=8,d=0", "'d=0' is not NAME=COUNT"},
      {"--shape n=8,d=4x", "'d=4x' is not NAME=COUNT"},
      {"--shape n=8,n=9,d=4", "has n twice"},
      {"--shape n=8,d=1025", "d is at most 1024"},
      {"--shape n=8,d=4,heads=3,kv_heads=2", "kv_heads must divide heads"},
      {"--shape cols=8,d=4", "'d' is not one of rows, cols"},
      {"--shape rows=9223372036854775807,cols=9", "more memory than this machine has"},
      {"--isa mmx", "--isa: 'mmx'"},
      {"--isa reference", "--isa: the reference"},
      {"--threads 0", "--threads"},
      {"--seconds nan", "--seconds"},
  };
  for (const auto& [arguments, message] : cases) {
    expect_refusal(std::string("softlane bench ") + arguments, message);
  }
}

}  // namespace
}  // namespace softlane::cli
