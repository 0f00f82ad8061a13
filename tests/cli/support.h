// What the command's tests share.
#pragma once

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "cli/files/failure.h"
#include "cli/files/input.h"

namespace softlane::cli {

inline constexpr const char* kData = SOFTLANE_SOURCE_DIR "/tests/cli/data/";
inline constexpr const char* kSample = SOFTLANE_SOURCE_DIR "/examples/distilgpt2/";

inline std::string contents(const std::string& path) {
  return join(std::ifstream(path, std::ios::binary).rdbuf());
}

inline Array load(const std::string& source, const std::string& name = "q") {
  Notes notes;
  return read_array(source, {name}, {}, notes);
}

inline std::vector<double> values(const Array& array) {
  std::vector<double> result(array.size());
  for (int64_t i = 0; i < array.size(); ++i) result[i] = array[i];
  return result;
}

inline testing::AssertionResult mentions(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "\"" << part << "\" is not in: " << text.substr(0, 500);
}

// The message of the Failure that `call` throws; "accepted" if there is none.
template <class Call>
std::string failure_of(const Call& call) {
  try {
    call();
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "accepted";
}

}  // namespace softlane::cli
