// For tests of what happens once per process.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace softlane::test {

enum class Exit { kAtOnce, kWithDestructors };

// Runs `body` in a forked child, which must end in time with no failed expectation.
template <class Body>
testing::AssertionResult passes_in_child(const Body& body, Exit exit = Exit::kAtOnce) {
  (void)std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    [&]() noexcept { body(); }();
    (void)std::fflush(nullptr);
    const int code = testing::Test::HasFailure() ? 1 : 0;
    if (exit == Exit::kWithDestructors) std::exit(code);
    _exit(code);
  }
  int status = -1;
  if (child > 0 && waitpid(child, &status, 0) == child && status == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the child's wait status is " << status;
}

// The default pool's threads name themselves once they run.
inline int pool_threads() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name == "softlane" && task.path().filename() != std::to_string(getpid())) ++count;
  }
  return count;
}

inline int64_t process_threads() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

}  // namespace softlane::test
