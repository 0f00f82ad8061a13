// What a heatmap holds, and how it is drawn.
#include <cmath>

#include "cli/heatmap/label.h"
#include "cli/heatmap/svg.h"
#include "command.h"

namespace softlane::cli {
namespace {

Array ramp(const Shape& shape) {
  Array array(shape);
  for (int64_t i = 0; i < array.size(); ++i) array.set(i, static_cast<double>(i * 7 % 23) / 8);
  return array;
}

size_t count(const std::string& text, const std::string& part) {
  size_t found = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

TEST(Heatmap, AWeightThatRoundsToZeroIsNotHidden) {
  const Array x({3, 1}, {100, -100, 0});
  const Array mask({3}, {0, -1e9, -HUGE_VAL});
  const Heatmap map =
      pool_weights({.q = x, .k = x, .v = x, .causal = SOFTLANE_CAUSAL, .mask = mask}, {});
  EXPECT_EQ(map.cells, (std::vector<float>{1, -1, -1, 1, 0, -1, 1, 0, -1}));
}

TEST(Heatmap, PoolingInStepsGivesTheLargestOfTheWholeCallsWeights) {
  constexpr int64_t kQueries = 90;
  constexpr int64_t kKeys = 170;
  const Array q = ramp({2, 1, kQueries, 2});
  const Array k = ramp({2, 1, kKeys, 2});
  const Array mask = ramp({kQueries, kKeys});
  const Array lengths({2}, {kKeys, 100}, SOFTLANE_I32);
  const Array out(q.shape());
  const Array weights({2, 1, kQueries, kKeys});
  for (const softlane_causal causal : {0, 1, 2}) {
    const softlane_attention_args args{.q = q,
                                       .k = k,
                                       .v = k,
                                       .out = out,
                                       .weights = weights,
                                       .causal = causal,
                                       .mask = mask,
                                       .key_lengths = lengths,
                                       .window_left = 30};
    attention(args);
    const Heatmap map = pool_weights(args, {}, /*weights_at_once=*/7 * 2 * kKeys);
    std::vector<float> expected(map.cells.size(), Heatmap::kHidden);
    for (int64_t i = 0; i < weights.size(); ++i) {
      const Shape at = coordinates(i, weights.shape());
      float& cell = expected[map.index(at[0], at[2] / 2, at[3] / 3)];
      if (weights[i] > 0) cell = std::max(cell, static_cast<float>(weights[i]));
    }
    EXPECT_EQ(map.cells, expected) << causal;
  }
}

TEST(Heatmap, TheMostCellsMakeAFileUnderOneMegabyte) {
  Heatmap map{.heads = 16,
              .queries = 1 << 20,
              .keys = 1 << 20,
              .queries_per_cell = 1 << 14,
              .keys_per_cell = 1 << 14};
  for (int i = 0; i < 65536; ++i) map.cells.push_back(static_cast<float>(i * 7 % 23) / 25000);
  const std::string svg = draw_svg(map);
  EXPECT_LT(svg.size(), 1'000'000);
  EXPECT_TRUE(mentions(svg, "16384 \u00D7 16384"));
  EXPECT_TRUE(mentions(svg, ">0.001<"));  // the colour bar ends near the largest weight
}

TEST(Heatmap, LabelsStayText) {
  EXPECT_EQ(label_for("</text>&amp;").markup, "&lt;/text&gt;&amp;amp;");
  EXPECT_EQ(label_for(" \u732B\u0645\U0001F600").markup, "\u732B\u0645\U0001F600");
  EXPECT_EQ(label_for("\a\uFFFF").markup, "\u2407\uFFFD");
  EXPECT_EQ(label_for(" ").markup, "\u2423");
  EXPECT_EQ(label_for("\n").markup, "\\n");
  EXPECT_LT(label_for(std::string(1000, 'x')).markup.size(), 30);
}

TEST_F(Command, DrawsASmallMatrixWithNumbers) {
  write("tokens.txt", "<s>\nR&D\nlast\n");
  const std::string svg =
      printed("attend x.txt x.txt x.txt --causal --heatmap - --tokens tokens.txt");
  EXPECT_EQ(count(svg, ">&lt;s&gt;<"), 2);
  EXPECT_EQ(count(svg, ">R&amp;D<"), 2);
  for (const char* text : {">1.00<", ">0.33<", ">0.67<", ">0.50<", ">hidden<"}) {
    EXPECT_EQ(count(svg, text), 1) << text;
  }

  write("q.txt", "1 0\n");
  const std::string cross = "attend q.txt x.txt x.txt --heatmap - --tokens tokens.txt";
  EXPECT_EQ(count(printed(cross), ">last<"), 1);
  EXPECT_EQ(count(printed(cross + " --causal"), ">last<"), 2);
  write("query.txt", "who\n");
  EXPECT_EQ(count(printed(cross + " --query-tokens query.txt"), ">who<"), 1);
}

TEST_F(Command, DrawsAPanelForEachHead) {
  const std::string svg = printed(
      R"(attend "$sample/q.npy" "$sample/k.npy" "$sample/v.npy" --heatmap - --tokens "$sample/tokens.txt")");
  EXPECT_EQ(count(svg, "class='panel'"), 12);
  EXPECT_TRUE(mentions(svg, ">lighthouse<"));
  EXPECT_EQ(count(svg, ">hidden<"), 0);
  write("many.npy", Array({257, 1, 1}));
  expect_refusal("softlane attend many.npy many.npy many.npy --heatmap h.svg", "257 panels");
}

}  // namespace
}  // namespace softlane::cli
