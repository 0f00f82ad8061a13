// The plug-in must notice a ggml whose structs have moved although its version has not.
#include <dlfcn.h>
#include <ggml.h>
#include <gtest/gtest.h>

#include "../plugin/host.cpp"

namespace softlane::ggml {
namespace {

Functions real() {
  ggml_time_init();  // keeps the library linked
  Functions functions;
#define FIND(result, name, parameters) \
  functions.name = reinterpret_cast<decltype(functions.name)>(dlsym(RTLD_DEFAULT, "ggml_" #name));
  SOFTLANE_GGML_FUNCTIONS(FIND)
  return functions;
}

void expect_objection(const Functions& functions, const char* words) {
  EXPECT_NE(examine(functions).objection.find(words), std::string::npos);
}

TEST(Examine, TheRealOnePasses) {
  const Host host = examine(real());
  EXPECT_EQ(host.objection, "");
  EXPECT_EQ(host.attention_op, GGML_OP_FLASH_ATTN_EXT);
}

TEST(Examine, AMovedMethod) {
  Functions functions = real();
  functions.backend_graph_compute_async = [](Backend* backend, Graph* graph) {
    return Method<int(Backend*, Graph*)>{kComputeGraph.place + 1}.of(backend)(backend, graph);
  };
  expect_objection(functions, "structs");
}

TEST(Examine, MovedParameters) {
  Functions functions = real();
  functions.flash_attn_ext = [](Context* context, Tensor* q, Tensor* k, Tensor* v, Tensor* mask,
                                float scale, float max_bias, float softcap) {
    return real().flash_attn_ext(context, q, k, v, mask, scale, softcap, max_bias);
  };
  expect_objection(functions, "structs");
}

TEST(Examine, AnOldOrMissingVersion) {
  Functions functions = real();
  functions.version = [] { return "0.9.11"; };
  expect_objection(functions, "ggml 0.9.11 is not a version");
  functions.version = nullptr;
  expect_objection(functions, "ggml_version");
}

}  // namespace
}  // namespace softlane::ggml
