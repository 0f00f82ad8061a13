// The fixture that runs the softlane program in a folder of its own, as a user's shell would.
#pragma once

#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "cli/files/npy.h"
#include "support.h"

namespace softlane::cli {

class Command : public testing::Test {
 protected:
  struct Outcome {
    int status;
    std::string out;
    std::string error;
  };

  void SetUp() override {
    ASSERT_NE(mkdtemp(root_.data()), nullptr);
    std::filesystem::create_directory(path(""));
    write("x.txt", "1 0\n0 1\n1 1\n");
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  [[nodiscard]] std::string path(const std::string& name) const { return root_ + "/work/" + name; }

  void write(const std::string& name, std::string_view bytes) const {
    std::ofstream(path(name), std::ios::binary) << bytes;
  }
  void write(const std::string& name, const Array& floats) const {
    write(name, npy_header(floats.shape()).append(floats.bytes()));
  }

  // In `script`, softlane is the program, and $data and $sample are the folders of test files.
  [[nodiscard]] Outcome shell(const std::string& script) const {
    const std::string whole =
        join("cd '", path(""), "'; data='", kData, "'; sample='", kSample, "'; softlane() { ",
             SOFTLANE_COMMAND, " \"$@\"; }; (", script, ") >../out 2>../error </dev/null");
    const int status = std::system(whole.c_str());
    return {WEXITSTATUS(status), contents(path("../out")), contents(path("../error"))};
  }

  // What a run that has to succeed prints.
  [[nodiscard]] std::string printed(const std::string& arguments) const {
    const Outcome outcome = shell("softlane " + arguments);
    EXPECT_EQ(outcome.status, 0) << arguments << '\n' << outcome.error;
    return outcome.out;
  }

  void expect_prints(const std::string& arguments, const std::vector<double>& expected) const {
    Notes notes;
    const std::vector<double> actual = values(parse_table(printed(arguments), {}, notes));
    ASSERT_EQ(actual.size(), expected.size()) << arguments;
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_NEAR(actual[i], expected[i], 1e-4) << arguments;
  }

  [[nodiscard]] std::map<std::string, std::string> files() const {
    std::map<std::string, std::string> result;
    for (const auto& entry : std::filesystem::directory_iterator(path(""))) {
      result[entry.path().filename()] = contents(entry.path());
    }
    return result;
  }

  // One line, a status that is not 0, and every file as it was.
  void expect_refusal(const std::string& script, const std::string& message) const {
    const auto before = files();
    const Outcome outcome = shell(script);
    EXPECT_TRUE(outcome.status == 1 || outcome.status == 2) << script << ": " << outcome.status;
    EXPECT_TRUE(mentions(outcome.error, message)) << script;
    EXPECT_EQ(std::ranges::count(outcome.error, '\n'), 1) << script;
    EXPECT_EQ(outcome.out, "") << script;
    EXPECT_TRUE(files() == before) << script;
  }

 private:
  std::string root_ = testing::TempDir() + "softlane-XXXXXX";
};

}  // namespace softlane::cli
