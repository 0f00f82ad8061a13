#include "platform/topology.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdio>
#include <cstdlib>

#include "core/error.h"
#include "core/remembered.h"
#include "platform/cores.h"
#include "platform/cpu_quota.h"
#include "platform/system_file.h"

namespace softlane::detail {
namespace {

int64_t parse_thread_variable() {
  const char* variable = std::getenv("SOFTLANE_NUM_THREADS");
  const std::string_view text = variable != nullptr ? variable : "";
  if (text.empty()) return 0;
  int64_t threads = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, threads).ptr != end || threads < 1 ||
      threads > SOFTLANE_MAX_THREADS) {
    fail("SOFTLANE_NUM_THREADS", "must be a whole number from 1 to ", SOFTLANE_MAX_THREADS,
         ", but is '", text, "'");
  }
  return threads;
}

int64_t count_usable_cores() {
  const std::vector<int> cpus = allowed_cpus();
  const std::optional<int> by_hwloc = cores_by_hwloc(cpus);
  const int64_t cores = by_hwloc ? *by_hwloc : cores_by_sysfs(cpus);
  return std::clamp<int64_t>(std::min(cores, cpu_quota().value_or(cores)), 1, SOFTLANE_MAX_THREADS);
}

// `mask` is hexadecimal, with commas.
int64_t cpus_in(std::string_view mask) {
  int64_t cpus = 0;
  for (const char& digit : mask) {
    unsigned bits = 0;
    std::from_chars(&digit, &digit + 1, bits, 16);
    cpus += std::popcount(bits);
  }
  return std::max<int64_t>(cpus, 1);
}

// hwloc allocates, and a call that brings its own threads and workspace must not. So this reads the
// files that hwloc would.
int64_t find_l2_cache_bytes() {
  constexpr int64_t kUsual = 512 << 10;
  int64_t size = l2_cache_bytes_by_sysfs();
#if defined(_SC_LEVEL2_CACHE_SIZE)
  if (size <= 0) size = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  // Virtual machines report all sorts of things.
  return size > 0 ? std::clamp(size, kUsual / 4, kUsual * 8) : kUsual;
}

}  // namespace

int threads_from_environment() {
  static constinit Remembered threads;
  return static_cast<int>(threads.get(parse_thread_variable));
}

int default_threads() {
  static constinit Remembered cores;
  const int chosen = threads_from_environment();
  return chosen != 0 ? chosen : static_cast<int>(cores.get(count_usable_cores));
}

int64_t l2_cache_bytes() {
  static constinit Remembered bytes;
  return bytes.get(find_l2_cache_bytes);
}

int64_t l2_cache_bytes_by_sysfs(const char* root) {
  std::array<char, 512> path{};
  std::array<char, 2560> text{};  // enough for a mask of 8192 CPUs
  const auto read_file = [&](const char* format, auto... parts) {
    (void)std::snprintf(path.data(), path.size(), format, root, parts...);
    return read_system_file(path.data(), text);
  };
  const int64_t cpus_per_core =
      cpus_in(read_file("%s/sys/devices/system/cpu/cpu0/topology/thread_siblings"));
  for (int index = 0;; ++index) {
    const auto field = [&](const char* name) {
      return read_file("%s/sys/devices/system/cpu/cpu0/cache/index%d/%s", index, name);
    };
    const int64_t level = leading_number(field("level"));
    if (level == 0) return 0;
    if (level != 2 || field("type").starts_with("Instruction")) continue;
    const int64_t cores = std::max<int64_t>(cpus_in(field("shared_cpu_map")) / cpus_per_core, 1);
    return leading_number(field("size")) * 1024 / cores;  // written as "512K"
  }
}

}  // namespace softlane::detail
