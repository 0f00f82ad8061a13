// The way in for a static ggml. The linker's --wrap sends calls of ggml_backend_dev_init here.
#include "attach.h"

namespace softlane::ggml {

// --wrap would send our own calls here too, so they name the original.
#define ggml_backend_dev_init __real_ggml_backend_dev_init  // NOLINT(readability-identifier-naming)
#define SOFTLANE_DECLARE(result, name, parameters) extern "C" result ggml_##name parameters;
SOFTLANE_GGML_FUNCTIONS(SOFTLANE_DECLARE)

// NOLINTNEXTLINE(readability-identifier-naming): the linker chooses this name.
extern "C" Backend* __wrap_ggml_backend_dev_init(Device* device, const char* options) {
#define SOFTLANE_ADDRESS(result, name, parameters) ggml_##name,
  attach({SOFTLANE_GGML_FUNCTIONS(SOFTLANE_ADDRESS)}, device);
  return __real_ggml_backend_dev_init(device, options);
}

}  // namespace softlane::ggml
