// The softlane command: its options, and the one line that a failure prints.
// A subcommand is a function that adds itself to the app. It fails by throwing.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <new>
#include <string>

#include "cli/commands/info.h"
#include "softlane/softlane.hpp"

namespace softlane::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

int report(std::string message, int status) {
  // A file's name or contents may hold line breaks or terminal escapes.
  std::ranges::replace_if(
      message, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  std::cerr << "softlane: " << message << '\n';
  return status;
}

void add_info_command(CLI::App& app) {
  app.add_subcommand("info", "Show the CPU, the ISAs it has, and the one chosen")
      ->callback(run_info);
}

int run(int argc, char** argv) {
  CLI::App app("Softmax and attention kernels for CPUs", "softlane");
  app.set_version_flag("--version", softlane_version());
  app.require_subcommand(0, 1);
  add_info_command(app);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    return report(std::string(error.what()) + " (see --help)", kBadUsage);
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kBadUsage;
  }
  return std::cout.flush() ? 0 : report("cannot write to the standard output", kFailure);
}

}  // namespace
}  // namespace softlane::cli

int main(int argc, char** argv) {
  using namespace softlane::cli;
  try {
    return run(argc, argv);
  } catch (const std::bad_alloc&) {
    return report("out of memory", kFailure);
  } catch (const std::exception& error) {
    return report(error.what(), kFailure);
  }
}
