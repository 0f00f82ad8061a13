// One ready-made call of each operation, for the tests of what all of them promise.
#pragma once

#include <array>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "support/array.h"

namespace softlane::test {

// A struct that begins with its size, and zeros after it for a test to grow it into.
using SizedStruct = std::array<size_t, 1024>;

// Large enough to use several threads. Calling it again gives the same outputs.
class Operation {
 public:
  std::function<softlane_status(const Context*)> call;
  // Unset if the call takes no workspace.
  std::function<softlane_status(const Context*, size_t*)> workspace_size;
  bool creates_objects = false;
  // Fields of the arguments, if it has both.
  const Tensor* an_input = nullptr;
  Tensor* an_output = nullptr;
  std::list<SizedStruct> structs;
  std::vector<Array> outputs;

  Tensor input(const Shape& shape, softlane_dtype dtype = SOFTLANE_F32);
  Tensor output(const Shape& shape, softlane_dtype dtype = SOFTLANE_F32);

  template <class Args>
  Args* sized_struct(const Args& args) {
    return new (structs.emplace_back().data()) Args(sized(args));
  }

  template <class T>
  T& keep(T value) {
    const auto kept = std::make_shared<T>(std::move(value));
    kept_.push_back(kept);
    return *kept;
  }

  void clear_outputs() const;
  [[nodiscard]] std::string output_bytes() const;

 private:
  std::vector<std::shared_ptr<void>> kept_;
};

std::vector<std::string> operation_names();
Operation make_operation(const std::string& name);

}  // namespace softlane::test
