// measure/limits.h for the comparison. `amount` gets what one call does.
#include "adapter.h"
#include "measure/limits.h"

using namespace softlane::measure;  // NOLINT(google-build-using-namespace)

namespace {

AdapterCall unpack(const Limit& limit, double* amount) {
  *amount = limit.amount;
  return limit.run;
}

}  // namespace

ADAPTER_API const char* limit_cpu() { return softlane_cpu_name(); }

ADAPTER_API const char* limit_isa() {
  softlane_isa isa = -1;
  softlane_default_isa(&isa);
  return softlane_isa_name(isa);
}

ADAPTER_API AdapterCall* limit_fma(int64_t /*flops*/, int64_t threads, double* amount) {
  return adapt([=] { return unpack(fma_limit(SOFTLANE_ISA_DEFAULT, threads), amount); });
}

ADAPTER_API AdapterCall* limit_read(int64_t bytes, int64_t threads, double* amount) {
  return adapt([=] { return unpack(read_limit(bytes, threads), amount); });
}

ADAPTER_API AdapterCall* limit_memcpy(int64_t bytes, int64_t threads, double* amount) {
  return adapt([=] { return unpack(copy_limit(bytes, threads), amount); });
}
