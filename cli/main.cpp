// The softlane command: its options, and the one line that a failure prints.
// A subcommand is a function that adds itself to the app. It fails by throwing.
#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <iostream>
#include <memory>
#include <new>
#include <string>
#include <type_traits>

#include "cli/commands/attend.h"
#include "cli/commands/bench.h"
#include "cli/commands/info.h"
#include "cli/commands/selftest.h"
#include "cli/commands/softmax.h"
#include "cli/files/text.h"
#include "softlane/softlane.hpp"

namespace softlane::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

int report(const std::string& message, int status) {
  std::cerr << "softlane: " << printable(message) << '\n';
  return status;
}

void add_info_command(CLI::App& app) {
  app.add_subcommand("info", "Show the CPU, the ISAs it has, and the one chosen")
      ->callback(run_info);
}

// The number in an option's variable, which may be an optional or a list.
template <class Value>
auto element_of(const Value& /*value*/) {
  if constexpr (requires { typename Value::value_type; }) {
    return typename Value::value_type{};
  } else {
    return Value{};
  }
}

// By itself CLI11 reads 010 as 8, and lets a number that is out of range wrap or saturate.
template <class Integer>
std::string make_decimal(std::string& text) {
  Integer number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc{} || stop != end) return quote(text) + " is not a whole number in range";
  text = std::to_string(number);
  return "";
}

// An unset shell variable must not pass for an option that was left out.
template <class Value>
CLI::Option* add_option(CLI::App& command, const char* name, Value& value, const char* type,
                        const char* help) {
  const auto given = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
  CLI::Option* option = command.add_option(name, value, help)->type_name(type)->check(given);
  if constexpr (!std::is_same_v<Value, std::string>) {
    using Element = decltype(element_of(value));
    if constexpr (std::is_integral_v<Element>)
      option->transform(CLI::Validator(make_decimal<Element>, ""));
  }
  return option;
}

void add_threads_option(CLI::App& command, int32_t& threads, const char* help) {
  add_option(command, "--threads", threads, "N", help)
      ->check(CLI::Range(1, SOFTLANE_MAX_THREADS).description(""));
}

void add_common_options(CLI::App& command, CommonOptions& options) {
  add_option(command, "-o,--output", options.output, "FILE",
             "The result, as .npy, .csv, .tsv or .txt; by default it is printed");
  CLI::Option* mask = add_option(command, "--mask", options.mask, "FILE",
                                 "Broadcast to the scores. True or 1 is visible; floats are added");
  add_option(command, "--mask-kind", options.mask_kind, "KIND",
             "What true or 1 means, or that the mask is added")
      ->check(CLI::IsMember({"visible", "hidden", "additive"}))
      ->needs(mask);
  add_option(command, "--scale", options.scale, "S", "Multiplies the scores");
  command.add_flag("--check", options.check, "Print the error against the f64 reference");
  add_option(command, "--decimal", options.decimal, "MARK", "The decimal mark of text files")
      ->check(CLI::IsMember({"point", "comma"}));
  add_option(command, "--isa", options.isa, "NAME", "One of the ISAs that info lists");
  add_threads_option(command, options.threads, "The most threads to use");
  command.footer(
      "Inputs are .npy, .npz, safetensors, CSV or text. FILE:NAME is one array of an "
      "archive,\nand - is the standard input.");
}

void add_softmax_command(CLI::App& app) {
  const auto options = std::make_shared<SoftmaxOptions>();
  CLI::App& command = *app.add_subcommand("softmax", "Compute softmax(scale * x + mask)");
  add_option(command, "x", options->x, "FILE", "The scores")->required();
  add_common_options(command, *options);
  add_option(command, "--axis", options->axis, "N", "The axis that sums to 1; the last by default");
  command.add_flag("--log", options->log, "Compute log-softmax");
  command.callback([options] { run_softmax(*options); });
}

void add_attend_command(CLI::App& app) {
  const auto options = std::make_shared<AttendOptions>();
  CLI::App& command = *app.add_subcommand("attend", "Compute softmax(scale * q k^T + mask) v");
  add_option(command, "q", options->q, "FILE",
             "Queries, [batch, heads, n, dim]; or an archive of q, k and v")
      ->required();
  add_option(command, "k", options->k, "FILE", "Keys, [batch, kv_heads, m, dim]");
  add_option(command, "v", options->v, "FILE", "Values, [batch, kv_heads, m, value_dim]");
  add_common_options(command, *options);

  CLI::Option* causal = command.add_flag("--causal", options->causal,
                                         "Hide later keys; the queries are the last n positions");
  command
      .add_flag("--causal-top-left", options->causal_top_left,
                "Hide later keys; the queries are the first n, as in PyTorch")
      ->excludes(causal);
  add_option(command, "--key-lengths", options->key_lengths, "N",
             "Each sequence's own m, as in 7,12")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_option(command, "--window-left", options->window_left, "N", "Keys seen before the query");
  add_option(command, "--window-right", options->window_right, "N", "Keys seen after the query");
  add_option(command, "--global-tokens", options->global_tokens, "N",
             "The first keys, which no window hides");
  add_option(command, "--softcap", options->softcap, "C", "A score s becomes C * tanh(s / C)");
  add_option(command, "--alibi", options->alibi, "FILE", "An ALiBi slope for each head");
  add_option(command, "--sinks", options->sinks, "FILE", "A sink logit for each head");

  add_option(command, "--weights", options->weights, "FILE", "Write the weights");
  add_option(command, "--lse", options->lse, "FILE", "Write each row's log-sum-exp");
  CLI::Option* heatmap =
      add_option(command, "--heatmap", options->heatmap, "FILE", "Draw the weights as SVG");
  add_option(command, "--tokens", options->tokens, "FILE", "The keys' labels, one per line")
      ->needs(heatmap);
  add_option(command, "--query-tokens", options->query_tokens, "FILE",
             "The queries' labels, if they differ")
      ->needs(heatmap);
  command.callback([options] { run_attend(*options); });
}

void add_bench_command(CLI::App& app) {
  const auto options = std::make_shared<BenchOptions>();
  CLI::App& command =
      *app.add_subcommand("bench", "Time each ISA beside the machine's limits and scalar code");
  add_option(command, "workloads", options->workloads, "NAME",
             "Workloads, or the groups encoder, causal, decode and softmax; by default all");
  add_option(command, "--shape", options->shapes, "SHAPE",
             "Your own: n=N,d=N[,m=N,heads=N,kv_heads=N,batch=N,causal], or rows=N,cols=N")
      ->allow_extra_args(false);
  add_option(command, "--isa", options->isas, "NAME,", "By default all that info lists")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_threads_option(command, options->threads, "The most threads to use; by default 1");
  add_option(command, "--seconds", options->seconds, "S", "The time for each row; by default 0.2");
  command.add_flag("--json", options->json, "Print JSON in place of the table");
  command.callback([options] { run_bench(*options); });
}

void add_selftest_command(CLI::App& app) {
  const auto options = std::make_shared<SelftestOptions>();
  CLI::App& command =
      *app.add_subcommand("selftest", "Test every kernel on every ISA against the reference");
  CLI::Option* seed = add_option(command, "--seed", options->seed, "N", "Repeat an earlier run");
  add_option(command, "--isa", options->isa, "NAME", "Test only this ISA");
  add_threads_option(command, options->threads, "The most threads to use");
  command.add_flag("--digests", options->digests, "Only list each kernel's digest")->excludes(seed);
  command.callback([options] { run_selftest(*options); });
}

int run(int argc, char** argv) {
  CLI::App app("Softmax and attention kernels for CPUs", "softlane");
  app.set_version_flag("--version", softlane_version());
  app.require_subcommand(0, 1);
  add_info_command(app);
  add_attend_command(app);
  add_softmax_command(app);
  add_bench_command(app);
  add_selftest_command(app);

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
  const bool printed = std::cout.flush() && std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
  return printed ? 0 : report("cannot write to the standard output", kFailure);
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
