// The softlane program: its options, its errors and its output files.
#include "command.h"

#include <cmath>
#include <csignal>

#include "cli/check/difference.h"
#include "cli/files/output.h"

namespace softlane::cli {
namespace {

namespace fs = std::filesystem;

TEST_F(Command, InfoNamesTheChosenIsa) {
  EXPECT_TRUE(mentions(printed("info"), join("chosen:  ", softlane_isa_name(default_isa()))));
  expect_refusal("export SOFTLANE_ISA=mmx; softlane info", "SOFTLANE_ISA: 'mmx'");
}

TEST_F(Command, SoftmaxTakesItsOptions) {
  write("big.txt", "10000\n10001\n10002\n10003\n");
  expect_prints("softmax big.txt", {0.0321, 0.0871, 0.2369, 0.6439});
  expect_prints("softmax - --log <big.txt", {-3.4402, -2.4402, -1.4402, -0.4402});
  expect_prints("softmax big.txt --scale -1 --threads 2", {0.6439, 0.2369, 0.0871, 0.0321});
  expect_prints("softmax big.txt --scale 0 --isa Reference", {0.25, 0.25, 0.25, 0.25});
  expect_prints("softmax x.txt --axis 0", {0.4223, 0.1554, 0.1554, 0.4223, 0.4223, 0.4223});
  EXPECT_TRUE(mentions(printed("softmax \"$data/f2.npy\" --check"), "largest error"));
}

TEST_F(Command, AttendTakesItsOptions) {
  const std::string self = "attend x.txt x.txt x.txt ";
  expect_prints(self, {0.8022, 0.5989, 0.5989, 0.8022, 0.7517, 0.7517});
  expect_prints(self + "--causal", {1, 0, 0.3302, 0.6698, 0.7517, 0.7517});
  expect_prints(self + "--window-left 0 --window-right 0", {1, 0, 0, 1, 1, 1});
  expect_prints(self + "--causal --window-left 0 --global-tokens 1 --scale 0",
                {1, 0, 0.5, 0.5, 1, 0.5});

  write("q.txt", "1 0\n");
  write("one.txt", "1\n");
  const std::string last = "attend q.txt x.txt x.txt ";
  expect_prints(last + "--causal", {0.8022, 0.5989});
  expect_prints(last + "--causal-top-left", {1, 0});
  expect_prints("attend --key-lengths 2 q.txt x.txt x.txt", {0.6698, 0.3302});
  expect_prints(last + "--weights -", {0.4011, 0.1978, 0.4011});
  expect_prints(last + "--scale 0 --lse -", {std::log(3)});
  expect_prints(last + "--scale 0 --sinks one.txt --lse -", {std::log(3 + std::exp(1))});
  expect_prints(last + "--scale 0 --alibi one.txt --weights -", {0.0900, 0.2447, 0.6652});
  expect_prints(last + "--scale 100 --softcap 1 --weights -", {0.4223, 0.1554, 0.4223});
}

TEST_F(Command, AttendGivesPyTorchsResultOnTheRealSample) {
  EXPECT_TRUE(mentions(
      printed(
          R"(attend "$sample/q.npy" "$sample/k.npy" "$sample/v.npy" --causal --check -o o.npy)"),
      "RMS error"));
  const Array pytorch = load(join(kSample, "pytorch_out.npy"));
  EXPECT_LT(difference(load(path("o.npy")), pytorch).largest, 2e-6);
}

TEST_F(Command, WholeNumbersAreDecimalAndInRange) {
  write("tall.npy", Array({12, 1}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  const std::string attend = "attend tall.npy tall.npy tall.npy --scale 0 ";
  EXPECT_EQ(printed(attend + "--window-left 010"), printed(attend + "--window-left 10"));
  EXPECT_EQ(printed(attend + "--key-lengths 09"), printed(attend + "--key-lengths 9"));
  expect_refusal("softlane " + attend + "--window-left 99999999999999999999", "--window-left");
  expect_refusal("softlane softmax x.txt --axis 4294967296", "--axis");
  expect_refusal("softlane selftest --seed -1", "--seed");
}

TEST_F(Command, TheStandardInputIsReadFromWhereItStands) {
  EXPECT_EQ(shell("{ read first; softlane softmax -; } <x.txt").out,
            shell("tail -n 2 x.txt | softlane softmax -").out);
}

TEST_F(Command, OneArchiveCanHoldQKAndV) {
  EXPECT_EQ(printed(R"(attend "$data/qkv.npz")"),
            printed(R"(attend "$data/f4.npy" "$data/u1.npy" "$data/qkv.npz:v")"));
  expect_refusal(R"(softlane attend "$data/unnamed.npz")", "no array named 'q'");
}

TEST_F(Command, AMaskOfZerosAndOnesIsNeverSilentlyAdded) {
  write("row.txt", "1 2 0.5\n");
  write("truths.csv", "True,True,False\n");
  write("bits.txt", "1\n1\n0\n");
  write("bias.txt", "0 0 -inf\n");
  write("lowest.txt", "0 0 -1.7e308\n");
  write("floats.npy", Array({3}, {1, 1, 0}));
  write("zeros.txt", "0 0 0\n");
  for (const char* mask :
       {"truths.csv", "bits.txt", "bias.txt", "lowest.txt", "floats.npy --mask-kind visible"}) {
    expect_prints(join("softmax row.txt --mask ", mask), {0.2689, 0.7311, 0});
  }
  EXPECT_TRUE(mentions(shell("softlane softmax row.txt --mask bits.txt").error, "1 for visible"));
  expect_prints("softmax row.txt --mask bits.txt --mask-kind hidden", {0, 0, 1});
  expect_prints("softmax row.txt --mask bits.txt --mask-kind additive", {0.2537, 0.6897, 0.0566});
  expect_prints("attend x.txt x.txt x.txt --mask bits.txt --mask-kind hidden", {1, 1, 1, 1, 1, 1});
  expect_refusal("softlane softmax row.txt --mask floats.npy", "--mask-kind");
  expect_refusal("softlane softmax row.txt --mask zeros.txt", "--mask-kind");
  expect_refusal("softlane softmax row.txt --mask bias.txt --mask-kind visible",
                 "more than 0 and 1");
}

TEST_F(Command, AFailureIsOneLineAndTouchesNoFile) {
  write("old.npy", "old");
  write("wide.txt", "1 2 3\n");
  write("huge.txt", "1 1e300\n");
  write("two.txt", "a\nb\n");
  const std::string attend = "softlane attend -o old.npy x.txt ";
  expect_refusal(attend + "missing.npy x.txt", "missing.npy: No such file");
  expect_refusal(attend + "'two\nlines' x.txt", "two?lines");
  expect_refusal(attend + ". x.txt", ".: Is a directory");
  expect_refusal(attend + "x.txt", "v: is missing");
  expect_refusal(attend + "wide.txt x.txt", "k: its shape [1, 3]");
  expect_refusal(attend + "huge.txt x.txt", "huge.txt: element [0, 1], 1e+300, is too large");
  expect_refusal(attend + "\"$data/objects.npy\" x.txt", "pickled");
  const std::string valid = attend + "x.txt x.txt ";
  expect_refusal(valid + "--scale nan", "scale:");
  expect_refusal(valid + "--scale fast", "--scale");
  expect_refusal(valid + "--softcap 0", "--softcap");
  expect_refusal(valid + "--threads 0", "--threads");
  expect_refusal(valid + "--key-lengths 4", "key_lengths:");
  expect_refusal(valid + "--isa mmx", "isa:");
  expect_refusal(valid + "--mask ''", "--mask");
  expect_refusal(valid + "--casual", "--casual");
  expect_refusal(valid + "--tokens two.txt", "--heatmap");
  expect_refusal(valid + "--heatmap h.svg --tokens two.txt", "two.txt: has 2 tokens, but 3");
  expect_refusal(valid + "--heatmap h.png", ".svg");
  expect_refusal(valid + "--lse missing/lse.npy", "missing/lse.npy: No such file");
  expect_refusal(valid + "--weights ./old.npy", "two outputs");
  expect_refusal("softlane softmax x.txt --axis 2 -o old.npy", "axis:");
  expect_refusal("softlane softmax \"$data/f4.npy\" -o y.csv", "text holds one matrix");
}

TEST_F(Command, AWriteThatFailsLeavesEveryOldFileWhole) {
  write("tall.npy", Array({100, 1}));
  write("out.npy", "old");
  write("weights.npy", "old too");
  // The output fits under the limit, and the weights do not.
  expect_refusal(
      "ulimit -f 8; softlane attend tall.npy tall.npy tall.npy -o out.npy --weights weights.npy",
      "weights.npy: File too large");
}

TEST_F(Command, AnInterruptLeavesTheOldFileAndNothingElse) {
  write("out.npy", "old");
  const auto before = files();
  const auto interrupted = [&] {
    OutputFiles output;
    output.add(path("out.npy"), "new");
    std::raise(SIGTERM);
  };
  EXPECT_EXIT(interrupted(), testing::KilledBySignal(SIGTERM), "");
  EXPECT_TRUE(files() == before);
}

TEST_F(Command, OutputKeepsLinksPermissionsAndPipes) {
  const std::string expected = printed("softmax x.txt");
  write("private.txt", "old");
  fs::permissions(path("private.txt"), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("private.txt", path("link.txt"));
  EXPECT_EQ(printed("softmax x.txt -o link.txt"), "");
  EXPECT_TRUE(fs::is_symlink(path("link.txt")));
  EXPECT_EQ(contents(path("private.txt")), expected);
  EXPECT_EQ(fs::status(path("private.txt")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);

  EXPECT_EQ(
      shell("mkfifo pipe.txt; timeout 20 cat pipe.txt & softlane softmax x.txt -o pipe.txt; wait")
          .out,
      expected);
  EXPECT_TRUE(fs::is_fifo(path("pipe.txt")));
}

TEST_F(Command, TextOutputHasTheBitsOfNpyOutput) {
  EXPECT_EQ(printed("softmax x.txt -o y.npy") + printed("softmax x.txt -o y.CSV"), "");
  EXPECT_EQ(load(path("y.CSV")).converted(SOFTLANE_F32).bytes(), load(path("y.npy")).bytes());
}

}  // namespace
}  // namespace softlane::cli
