#include "ops/kv_cache/reference.h"

#include <algorithm>
#include <cmath>

#include "core/element.h"

namespace softlane::detail::reference {

void store_rows(const RowsToStore& rows) {
  const Tensor& from = rows.from;
  const Tensor to{rows.to, rows.dtype};
  const int64_t dim = from.shape[1];
  for (int64_t token = 0; token < from.shape[0]; ++token) {
    const auto x = [&](int64_t i) { return load_element(from, offset_of(from, token, i)); };
    if (rows.dtype != SOFTLANE_I8) {
      for (int64_t i = 0; i < dim; ++i) store_element(to, token * dim + i, x(i));
      continue;
    }
    double largest = 0;
    for (int64_t i = 0; i < dim; ++i) {
      largest = std::isfinite(x(i)) ? std::max(largest, std::abs(x(i))) : NAN;
    }
    const float scale = rows.scales[token] = static_cast<float>(largest / kInt8Steps);
    for (int64_t i = 0; i < dim; ++i) {
      const float steps = scale > 0 ? std::rint(static_cast<float>(x(i) / scale)) : 0;
      static_cast<int8_t*>(rows.to)[token * dim + i] =
          static_cast<int8_t>(std::clamp(steps, -kInt8Steps, kInt8Steps));
    }
  }
}

}  // namespace softlane::detail::reference
