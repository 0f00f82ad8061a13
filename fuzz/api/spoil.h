// Calls with faults in their arguments: refused alike by every ISA with nothing written, or run
// without touching memory that the arguments do not describe.
#pragma once

#include <cstddef>

#include "trials.h"

namespace softlane::test {

// One operation's arguments, whatever their type.
struct ErasedCall {
  std::span<std::byte> options;  // fields that may hold any bits
  std::vector<Tensor*> tensors;
  std::vector<Array> outputs;
  std::function<softlane_status(const Context&)> run;
  std::function<softlane_status(const Context&, size_t&)> measure;
};

// The bytes from the field `first` to the end of the field `last`.
template <class First, class Last>
std::span<std::byte> fields(First& first, Last& last) {
  return {reinterpret_cast<std::byte*>(&first), reinterpret_cast<std::byte*>(&last + 1)};
}

template <class Args>
ErasedCall erased(Args& args, softlane_status (*run)(const Args*, const Context*),
                  softlane_status (*measure)(const Args*, const Context*, size_t*),
                  std::vector<Tensor*> tensors, std::vector<Array> outputs,
                  std::span<std::byte> options = {}) {
  args = sized(args);
  return {options, std::move(tensors), std::move(outputs),
          [&args, run](const Context& context) { return run(&args, &context); },
          [&args, measure](const Context& context, size_t& bytes) {
            return measure(&args, &context, &bytes);
          }};
}

// What there is to spoil in attention's arguments.
std::vector<Tensor*> tensors_of(softlane_attention_args& a);
std::span<std::byte> some_options(softlane_attention_args& a, Random& random);

// Changes a few fields of a call that works, and makes the call.
void try_spoiled(const ErasedCall& call, Random& random, Context context);

}  // namespace softlane::test
