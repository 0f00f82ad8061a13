// .npy, .npz and safetensors: any bytes give a whole array or a Failure, and claim no memory that
// they do not back. Run with -malloc_limit_mb.
#include <cstdint>
#include <cstdlib>

#include "cli/files/failure.h"
#include "cli/files/npy.h"
#include "cli/files/npz.h"
#include "cli/files/safetensors.h"

using namespace softlane::cli;

namespace {

Array parse(std::string_view file) {
  if (is_zip(file)) return parse_npz(file, {"q"});
  return file.starts_with(kNpyMagic) ? parse_npy(file) : parse_safetensors(file, {"q"});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Array floats;
  try {
    floats = parse({reinterpret_cast<const char*>(data), size}).converted(SOFTLANE_F32);
  } catch (const Failure&) {
    return 0;
  }
  const Array again = parse_npy(npy_header(floats.shape()).append(floats.bytes()));
  if (again.shape() != floats.shape() || again.bytes() != floats.bytes()) std::abort();
  return 0;
}
