// What lets Python time a C++ call. An adapter is one source file that includes this; each of its
// functions sets a call up and returns it, or null if it cannot.
#pragma once

#include <cstdio>
#include <exception>
#include <functional>

#define ADAPTER_API extern "C" __attribute__((visibility("default"), used))

using AdapterCall = std::function<void()>;

template <class SetUp>
AdapterCall* adapt(const SetUp& set_up) {
  try {
    return new AdapterCall(set_up());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return nullptr;
  }
}

ADAPTER_API inline void adapter_run(const AdapterCall* call) { (*call)(); }
ADAPTER_API inline void adapter_destroy(const AdapterCall* call) { delete call; }
