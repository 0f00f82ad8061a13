// A subcommand's options, as getopt_long finds them.
#pragma once

#include <charconv>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "harness/failure.h"

namespace softlane::cli {

using harness::fail;
using harness::join;

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Option {
  const char* name;
  const char* value;  // what the help calls it; null for a flag
  const char* help;
};

class Options {
 public:
  // argv[0] is the subcommand.
  Options(const std::vector<Option>& known, int argc, char** argv);

  // The arguments that are no options.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }
  // The option's value each time that it was given.
  [[nodiscard]] std::vector<std::string> all(const std::string& name) const;
  // The same, cut at commas.
  [[nodiscard]] std::vector<std::string> list(const std::string& name) const;

  template <class Number>
  [[nodiscard]] Number number(const std::string& name, Number fallback, Number least,
                              Number most) const {
    if (!has(name)) return fallback;
    const std::string& text = values_.at(name).back();
    Number value{};
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || *stop != 0 || !(value >= least && value <= most)) {
      throw UsageError(
          join("--", name, ": '", text, "' is not a number from ", least, " to ", most));
    }
    return value;
  }

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::vector<std::string>> values_;
};

}  // namespace softlane::cli
