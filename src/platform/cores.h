// Which CPUs this process may use, and how many physical cores they are.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace softlane::detail {

// The numbers of the CPUs in the process's affinity mask, which is its main thread's.
std::vector<int> allowed_cpus();

// Lets the calling thread run on all of those, even if the thread that started it was pinned.
void use_allowed_cpus();

// Nothing if the build has no hwloc, or hwloc has no answer.
std::optional<int> cores_by_hwloc(const std::vector<int>& cpus);

// `root` is the folder that holds sys/. A CPU that it does not describe counts as a core.
int cores_by_sysfs(const std::vector<int>& cpus, const std::string& root = "");

}  // namespace softlane::detail
