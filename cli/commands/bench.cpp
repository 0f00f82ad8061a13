#include "cli/commands/bench.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>

#include "cli/commands/bench_workloads.h"
#include "measure/limits.h"
#include "measure/problems.h"
#include "measure/scalar.h"

namespace softlane::cli {
namespace {

using measure::Call;
using measure::Limit;

// A workload, ready to time.
struct Subject {
  std::string name;
  std::function<void(const Context&)> run;
  double scalar_seconds = 0;
  double amount = 0;
  const char* limit_name = "FMA peak";
  std::optional<Limit> memory_limit;  // without one, the ISA's FMA peak is the limit
};

struct Row {
  std::string workload;
  Isa isa;
  double seconds;
  double rate;  // in `unit`
  const char* unit;
  const char* limit_name;
  double share;
  double speedup;
};

Subject prepare(const measure::AttentionWorkload& shape, const BenchOptions& options) {
  const measure::AttentionProblem p(shape);
  Subject subject{.name = shape.name,
                  .run = [p](const Context& context) { attention(p.args, context); },
                  .amount = shape.flops()};
  if (shape.group == "decode") {
    subject.amount = shape.kv_bytes();
    subject.limit_name = "read bandwidth";
    subject.memory_limit = measure::read_limit(subject.amount, options.threads);
  }
  // Scalar code takes seconds over all the heads, and the same time for each of them.
  measure::AttentionWorkload head = shape;
  head.batch = head.q_heads = head.kv_heads = 1;
  const Call scalar = [&] {
    measure::scalar_attention(head, p.q.data(), p.k.data(), p.v.data(), p.out.data());
  };
  subject.scalar_seconds =
      measure::best_seconds(scalar, options.seconds / 2, 1) * shape.batch * shape.q_heads;
  return subject;
}

Subject prepare(const measure::SoftmaxWorkload& shape, const BenchOptions& options) {
  const measure::SoftmaxProblem p(shape);
  const Call scalar = [&] {
    measure::scalar_softmax(p.x.data(), p.out.data(), shape.rows, shape.cols);
  };
  return {.name = shape.name,
          .run = [p](const Context& context) { softmax(p.args, context); },
          .scalar_seconds = measure::best_seconds(scalar, options.seconds / 2, 1),
          .amount = shape.bytes(),
          .limit_name = "memcpy",
          .memory_limit = measure::copy_limit(shape.bytes(), options.threads)};
}

Row time_on(Isa isa, const Subject& subject, const BenchOptions& options) {
  const Context context{.isa = isa, .threads = options.threads};
  const Limit limit =
      subject.memory_limit ? *subject.memory_limit : measure::fma_limit(isa, options.threads);
  const std::vector<double> seconds =
      measure::best_seconds({[&] { subject.run(context); }, limit.run}, options.seconds);
  const double rate = subject.amount / seconds[0];
  return {.workload = subject.name,
          .isa = isa,
          .seconds = seconds[0],
          .rate = rate / 1e9,
          .unit = subject.memory_limit ? "GB/s" : "GFLOP/s",
          .limit_name = subject.limit_name,
          .share = rate / (limit.amount / seconds[1]),
          .speedup = subject.scalar_seconds / seconds[0]};
}

std::vector<Isa> chosen_isas(const BenchOptions& options) {
  default_isa();  // reports a bad SOFTLANE_ISA
  if (options.isas.empty()) return available_isas();
  std::vector<Isa> isas;
  for (const std::string& name : options.isas) {
    softlane_isa isa = SOFTLANE_ISA_DEFAULT;
    if (softlane_isa_from_name(name.c_str(), &isa) != SOFTLANE_OK) {
      const std::string message = softlane_last_error();
      throw std::invalid_argument("--isa" + message.substr(message.find(':')));
    }
    if (isa == SOFTLANE_ISA_REFERENCE) {
      throw std::invalid_argument("--isa: the reference is for checking, and has no peak");
    }
    isas.push_back(isa);
  }
  return isas;
}

// On a terminal, each line takes the place of the one before.
void show_progress(const std::string& line) {
  if (isatty(STDERR_FILENO) != 0) {
    std::cerr << "\r\033[K" << line << std::flush;
  } else if (!line.empty()) {
    std::cerr << line << '\n';
  }
}

void print_table(const std::vector<Row>& rows, int32_t threads) {
  int width = 8;
  for (const Row& row : rows) width = std::max(width, static_cast<int>(row.workload.size()));
  std::printf("%s, %d thread%s\n\n", softlane_cpu_name(), threads, threads == 1 ? "" : "s");
  std::printf("%-*s  %-8s %10s %15s  %11s  %s\n", width, "workload", "isa", "ms", "rate",
              "over scalar", "share of the limit");
  for (const Row& row : rows) {
    std::printf("%-*s  %-8s %10.4f %7.1f %7s  %10.1fx  %3.0f%% of %s\n", width,
                row.workload.c_str(), softlane_isa_name(row.isa), row.seconds * 1e3, row.rate,
                row.unit, row.speedup, row.share * 100, row.limit_name);
  }
}

void print_json(const std::vector<Row>& rows, int32_t threads) {
  nlohmann::ordered_json report{
      {"version", softlane_version()}, {"cpu", softlane_cpu_name()}, {"threads", threads}};
  for (const Row& row : rows) {
    report["results"].push_back({{"workload", row.workload},
                                 {"isa", softlane_isa_name(row.isa)},
                                 {"seconds", row.seconds},
                                 {"rate", row.rate},
                                 {"unit", row.unit},
                                 {"limit", row.limit_name},
                                 {"share_of_limit", row.share},
                                 {"speedup_over_scalar", row.speedup}});
  }
  std::cout << report.dump(2) << '\n';
}

}  // namespace

void run_bench(const BenchOptions& options) {
  if (!(options.seconds > 0 && options.seconds <= 60)) {
    throw std::invalid_argument("--seconds: must be above 0 and at most 60");
  }
  const std::vector<Isa> isas = chosen_isas(options);
  const std::vector<Workload> workloads = chosen_workloads(options);

  std::vector<Row> rows;
  for (size_t i = 0; i < workloads.size(); ++i) {
    const auto start = [&](const auto& shape) {
      show_progress("[" + std::to_string(i + 1) + "/" + std::to_string(workloads.size()) + "] " +
                    shape.name);
      return prepare(shape, options);
    };
    const Subject subject = std::visit(start, workloads[i]);
    for (const Isa isa : isas) rows.push_back(time_on(isa, subject, options));
  }
  show_progress("");
  (options.json ? print_json : print_table)(rows, options.threads);
}

}  // namespace softlane::cli
