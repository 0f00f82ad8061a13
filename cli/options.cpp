#include "cli/options.h"

#include <getopt.h>

#include <sstream>

namespace softlane::cli {

Options::Options(const std::vector<Option>& known, int argc, char** argv) {
  std::vector<option> table{{"help", no_argument}};
  for (const Option& each : known) {
    table.push_back({each.name, each.value != nullptr ? required_argument : no_argument});
  }
  table.push_back({});
  while (true) {
    int index = 0;  // -h leaves it so
    const int found = getopt_long(argc, argv, ":h", table.data(), &index);
    if (found == -1) break;
    if (found == '?') throw UsageError(join(argv[optind - 1], ": is not an option here"));
    if (found == ':' || (optarg != nullptr && *optarg == 0)) {
      throw UsageError(found == ':' ? join(argv[optind - 1], ": needs a value")
                                    : join("--", table[index].name, ": is empty"));
    }
    values_[table[index].name].emplace_back(optarg != nullptr ? optarg : "");
  }
  names_.assign(argv + optind, argv + argc);
}

std::vector<std::string> Options::all(const std::string& name) const {
  return has(name) ? values_.at(name) : std::vector<std::string>();
}

std::vector<std::string> Options::list(const std::string& name) const {
  std::vector<std::string> parts;
  for (const std::string& value : all(name)) {
    std::istringstream text(value);
    for (std::string part; std::getline(text, part, ',');) parts.push_back(part);
  }
  return parts;
}

}  // namespace softlane::cli
