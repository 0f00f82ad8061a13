// Compiles only if plugin/abi.h and host.h agree with the headers of the llama.cpp on the path.
#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <type_traits>

#include "../plugin/host.h"

namespace softlane::ggml {

// What the compiler passes in the same way: any two pointers, or numbers of one kind and size.
template <class A, class B>
constexpr bool kAlike =
    sizeof(A) == sizeof(B) && std::is_pointer_v<A> ==
                                  std::is_pointer_v<B>&& std::is_floating_point_v<A> ==
                                  std::is_floating_point_v<B>;
template <>
constexpr bool kAlike<void, void> = true;
template <class R, class... As, class S, class... Bs>
constexpr bool kAlike<R (*)(As...), S (*)(Bs...)> = kAlike<R, S> && (kAlike<As, Bs> && ...);

#define FIELD(Ours, ours, Theirs, theirs)                           \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                kAlike<decltype(Ours::ours), decltype(Theirs::theirs)>)
FIELD(Tensor, type, ggml_tensor, type);
FIELD(Tensor, sizes, ggml_tensor, ne);
FIELD(Tensor, strides, ggml_tensor, nb);
FIELD(Tensor, op, ggml_tensor, op);
FIELD(Tensor, parameters, ggml_tensor, op_params);
FIELD(Tensor, sources, ggml_tensor, src);
FIELD(Tensor, viewed, ggml_tensor, view_src);
FIELD(Tensor, data, ggml_tensor, data);
FIELD(CustomCall, function, ggml_custom_op_params, fun);
FIELD(CustomCall, threads, ggml_custom_op_params, n_tasks);
FIELD(CustomCall, data, ggml_custom_op_params, userdata);
FIELD(ContextOptions, bytes, ggml_init_params, mem_size);
FIELD(ContextOptions, memory, ggml_init_params, mem_buffer);
FIELD(ContextOptions, without_data, ggml_init_params, no_alloc);
FIELD(PluginRegistry, api_version, ggml_backend_reg, api_version);
FIELD(PluginRegistry, name, ggml_backend_reg, iface.get_name);
FIELD(PluginRegistry, device_count, ggml_backend_reg, iface.get_device_count);
FIELD(PluginRegistry, device, ggml_backend_reg, iface.get_device);
FIELD(PluginRegistry, function, ggml_backend_reg, iface.get_proc_address);
static_assert(sizeof(PluginRegistry) == sizeof(ggml_backend_reg));
static_assert(sizeof(Tensor) <= sizeof(ggml_tensor));

#define METHOD(ours, Theirs, theirs)                                                   \
  static_assert(ours.place * sizeof(void*) == offsetof(Theirs, iface.theirs) &&        \
                kAlike<std::decay_t<decltype(ours.of(static_cast<Theirs*>(nullptr)))>, \
                       decltype(Theirs::iface.theirs)>)
METHOD(kFreeBackend, ggml_backend, free);
METHOD(kComputeGraph, ggml_backend, graph_compute);
METHOD(kMakeBackend, ggml_backend_device, init_backend);
METHOD(kFindFunction, ggml_backend_reg, get_proc_address);

#define FUNCTION(result, name, parameters) \
  static_assert(kAlike<decltype(Functions::name), decltype(&ggml_##name)>);
SOFTLANE_GGML_FUNCTIONS(FUNCTION)

static_assert(kAllThreads == GGML_N_TASKS_MAX);
static_assert(kCpuDevice == GGML_BACKEND_DEVICE_TYPE_CPU);
static_assert(kSuccess == GGML_STATUS_SUCCESS && kFailure == GGML_STATUS_FAILED);

}  // namespace softlane::ggml
