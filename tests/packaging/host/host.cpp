// Sums softlane's result with the host's own Highway, which dispatches at run time.
#define HWY_TARGET_INCLUDE "host.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace host::HWY_NAMESPACE {
float sum_of_four(const float* values) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::CappedTag<float, 4> tag;
  auto sum = hn::Zero(tag);
  for (size_t at = 0; at < 4; at += hn::Lanes(tag)) sum = hn::Add(sum, hn::LoadU(tag, values + at));
  return hn::GetLane(hn::SumOfLanes(tag, sum));
}
}  // namespace host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include <softlane/softlane.hpp>

namespace host {
HWY_EXPORT(sum_of_four);
float sum(const float* values) { return HWY_DYNAMIC_DISPATCH(sum_of_four)(values); }
}  // namespace host

int main() {
  float x[] = {7, 7, 7, 7};
  softlane::softmax({.x = softlane::view(x, {4}), .out = softlane::view(x, {4})});
  return host::sum(x) == 1 ? 0 : 1;
}
#endif
