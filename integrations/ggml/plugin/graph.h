// Runs a graph on ggml's CPU backend, with softlane's nodes dressed as custom ops meanwhile. The
// graph thus stays whole, and ggml's own threads do the work.
#pragma once

#include <vector>

#include "attention.h"
#include "crew.h"
#include "host.h"
#include "node.h"

namespace softlane::ggml {

// One for each backend. Like a backend, it runs one graph at a time.
class GraphRunner {
 public:
  explicit GraphRunner(const Host& host) : host_(host) {}

  // Returns ggml's status. `compute` is the backend's own method.
  int run(Backend* backend, Graph* graph, int (*compute)(Backend*, Graph*));

 private:
  struct Taken {
    GraphRunner* runner;
    Tensor* node;
    Tensor original;
    bool follows_mask_change;
  };

  void choose_nodes(Graph* graph);
  [[nodiscard]] bool accepts(const Tensor& node) const;
  static void enter(Tensor* node, int thread, int threads, void* data);
  void compute_node(const Taken& taken, const softlane_context& context);

  Crew crew_;
  const Host& host_;
  std::vector<Taken> taken_;
  std::vector<const Tensor*> mask_owners_;
  Workspace workspace_;
  AttentionMemory attention_;
  bool has_failed_ = false;
};

}  // namespace softlane::ggml
