// All that the plug-in assumes about ggml's memory, so that it builds without ggml's headers.
// tests/layouts.cpp compares this file with each supported release's headers, and host.cpp tries
// it on the running ggml before anything relies on it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace softlane::ggml {

// Only ever pointed at.
struct Backend;
struct Context;
struct Device;
struct Graph;
struct Registry;

using Parameters = std::array<int32_t, 16>;

// A node of a graph. Axes run from the innermost out, and strides count bytes.
struct Tensor {
  int32_t type;
  void* buffer;
  std::array<int64_t, 4> sizes;
  std::array<size_t, 4> strides;
  int32_t op;
  Parameters parameters;
  int32_t flags;
  std::array<Tensor*, 10> sources;
  Tensor* viewed;  // the owner of a view's memory
  size_t view_offset;
  void* data;
};

// A custom node's parameters. ggml calls `function` on all its threads at once.
struct CustomCall {
  void (*function)(Tensor* node, int thread, int threads, void* data);
  int threads;
  void* data;
};
constexpr int kAllThreads = -1;

struct ContextOptions {
  size_t bytes;
  void* memory;
  bool without_data;
};

// What a plug-in hands to ggml's loader.
struct PluginRegistry {
  int api_version;
  const char* (*name)(Registry*);
  size_t (*device_count)(Registry*);
  Device* (*device)(Registry*, size_t);
  void* (*function)(Registry*, const char*);
  void* context;
};

constexpr int kCpuDevice = 0;
constexpr int kSuccess = 0;
constexpr int kFailure = -1;

// A backend, a device and a registry each begin with a table of methods. This is one entry's type,
// and its place in the object, counted in pointers.
template <class Function>
struct Method {
  size_t place;

  template <class Object>
  Function*& of(Object* object) const {
    return reinterpret_cast<Function**>(object)[place];
  }
};
constexpr Method<void(Backend*)> kFreeBackend{2};
constexpr Method<int(Backend*, Graph*)> kComputeGraph{13};
constexpr Method<Backend*(Device*, const char*)> kMakeBackend{5};
constexpr Method<void*(Registry*, const char*)> kFindFunction{4};

}  // namespace softlane::ggml
