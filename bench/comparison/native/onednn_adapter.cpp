// oneDNN primitives over the caller's arrays. It needs oneDNN 3.
#include <dnnl.hpp>
#include <string>
#include <unordered_map>

#include "adapter.h"

ADAPTER_API const char* onednn_version() {
  const dnnl::version_t* parts = dnnl::version();
  static const std::string version = std::to_string(parts->major) + "." +
                                     std::to_string(parts->minor) + "." +
                                     std::to_string(parts->patch);
  return version.c_str();
}

// x is [a, b, c], and the optional additive mask is [1, b, c].
ADAPTER_API AdapterCall* softmax(int64_t a, int64_t b, int64_t c, int64_t axis, void* x, void* mask,
                                 void* out) {
  return adapt([&] {
    using dnnl::memory;
    using Arguments = std::unordered_map<int, memory>;
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const memory::desc whole({a, b, c}, memory::data_type::f32, memory::format_tag::abc);
    const memory::desc shared({1, b, c}, memory::data_type::f32, memory::format_tag::abc);
    const memory source(whole, engine, x);
    const memory result(whole, engine, out);
    dnnl::primitive add;
    Arguments to_add;
    if (mask != nullptr) {
      add = dnnl::binary({engine, dnnl::algorithm::binary_add, whole, shared, whole});
      to_add = {{DNNL_ARG_SRC_0, source},
                {DNNL_ARG_SRC_1, memory(shared, engine, mask)},
                {DNNL_ARG_DST, result}};
    }
    const dnnl::softmax_forward normalise({engine, dnnl::prop_kind::forward_inference,
                                           dnnl::algorithm::softmax_accurate, whole, whole,
                                           static_cast<int>(axis)});
    const Arguments to_normalise{{DNNL_ARG_SRC, add ? result : source}, {DNNL_ARG_DST, result}};
    return [=, engine = engine, stream = dnnl::stream(engine)]() mutable {
      if (add) add.execute(stream, to_add);
      normalise.execute(stream, to_normalise);
      stream.wait();
    };
  });
}
