// softlane's parallel_for on the threads that ggml sends into one custom node. The first thread
// calls softlane, and the others serve it until it dismisses them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "softlane/base.h"

namespace softlane::ggml {

class Crew {
 public:
  // For the first thread. The context has no workspace yet.
  softlane_context lead(int threads);
  void dismiss();

  // For the others. The crew may be led again once all have returned, as after ggml's barrier.
  void serve(int thread);

 private:
  void start_round(softlane_task task, void* data, size_t count);
  void finish_round() const;

  int threads_ = 1;
  softlane_task task_ = nullptr;
  void* data_ = nullptr;
  size_t count_ = 0;
  // The rounds started for this node, and the threads that have yet to finish the last.
  alignas(64) std::atomic<uint32_t> round_{0};
  alignas(64) std::atomic<int> unfinished_{0};
};

}  // namespace softlane::ggml
