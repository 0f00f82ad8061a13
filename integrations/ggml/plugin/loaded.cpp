// The two ways into the shared library: GGML_BACKEND_PATH and LD_PRELOAD.
#include <dlfcn.h>

#include "attach.h"
#include "report.h"
#include "softlane/base.h"

namespace softlane::ggml {
namespace {

bool is_in_this_library(void* address) {
  Dl_info theirs{}, ours{};
  return dladdr(address, &theirs) != 0 &&
         dladdr(reinterpret_cast<void*>(is_in_this_library), &ours) != 0 &&
         theirs.dli_fbase == ours.dli_fbase;
}

// Looks in the library that holds `address` and in those that it needs. Python loads ggml with
// RTLD_LOCAL, which hides it from a search of the whole program.
void* find_near(const void* address, const char* name) {
  Dl_info place{};
  void* library =
      dladdr(address, &place) != 0 ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  void* found = dlsym(library != nullptr ? library : RTLD_DEFAULT, name);
  if (library != nullptr) dlclose(library);
  return is_in_this_library(found) ? dlsym(RTLD_NEXT, name) : found;
}

Functions functions_near(const void* address) {
  Functions functions;
#define SOFTLANE_FIND(result, name, parameters) \
  functions.name = reinterpret_cast<decltype(functions.name)>(find_near(address, "ggml_" #name));
  SOFTLANE_GGML_FUNCTIONS(SOFTLANE_FIND)
#undef SOFTLANE_FIND
  return functions;
}

}  // namespace

// ggml's loader calls this. The registry has no devices, and only puts our name on ggml's list.
SOFTLANE_API PluginRegistry* ggml_backend_init() {
  const void* caller = __builtin_return_address(0);
  const Functions functions = functions_near(caller);
  const auto device_by_type =
      reinterpret_cast<Device* (*)(int)>(find_near(caller, "ggml_backend_dev_by_type"));
  Device* cpu = device_by_type != nullptr ? device_by_type(kCpuDevice) : nullptr;
  if (!attach(functions, cpu)) return nullptr;
  // The loader takes only its own version of the API, which the CPU's registry begins with.
  static PluginRegistry registry{
      .api_version = *reinterpret_cast<const int*>(functions.backend_dev_backend_reg(cpu)),
      .name = [](Registry*) { return "softlane"; },
      .device_count = [](Registry*) -> size_t { return 0; },
      .device = [](Registry*, size_t) -> Device* { return nullptr; }};
  return &registry;
}

// Under LD_PRELOAD this comes before ggml's own function, through which llama.cpp makes every
// backend. A build that never looks at GGML_BACKEND_PATH gets here too.
SOFTLANE_API Backend* ggml_backend_dev_init(Device* device, const char* options) {
  // The CPU device lies in ggml's library. Other devices may lie on the heap.
  Functions functions = functions_near(device);
  if (functions.backend_dev_init == nullptr) {
    functions = functions_near(__builtin_return_address(0));
  }
  if (functions.backend_dev_init == nullptr) {
    say_once("ggml_backend_dev_init was called, but no ggml defines it");
    return nullptr;
  }
  attach(functions, device);
  return functions.backend_dev_init(device, options);
}

}  // namespace softlane::ggml
