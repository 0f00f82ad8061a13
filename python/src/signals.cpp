#include "signals.h"

#include <algorithm>
#include <ctime>

#include "gil.h"

namespace softlane::python {
namespace {

constexpr int64_t kShortestInterval = 10'000'000;
constexpr int64_t kLongestInterval = 250'000'000;
// Beside a busy Python thread the GIL takes milliseconds to get. The interval grows with that.
constexpr int64_t kIntervalsPerWait = 50;

unsigned long main_thread = 0;

// It is read between any two tasks, and the coarse clock takes a fraction of the time.
int64_t nanoseconds_now() {
  timespec now{};
#if defined(CLOCK_MONOTONIC_COARSE)
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
#else
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
  return now.tv_sec * int64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace

SignalWatch::SignalWatch(softlane_context& context) {
  if (PyThread_get_thread_ident() != main_thread) return;
  state_ = PyThreadState_Get();
  context.interrupted = interrupted;
  context.interrupted_data = this;
}

void SignalWatch::raise_if_interrupted() const {
  if (raised_) throw nb::python_error();
}

int32_t SignalWatch::interrupted(void* watch) {
  auto& self = *static_cast<SignalWatch*>(watch);
  if (!self.raised_ && PyThread_get_thread_ident() == main_thread) self.run_handlers_if_due();
  return self.raised_ ? 1 : 0;
}

void SignalWatch::run_handlers_if_due() {
  const int64_t now = nanoseconds_now();
  if (due_ == 0) due_ = now + kShortestInterval;
  if (now < due_) return;
  take_gil(state_);
  const int64_t waited = nanoseconds_now() - now;
  raised_ = PyErr_CheckSignals() != 0;
  PyEval_SaveThread();
  due_ = nanoseconds_now() +
         std::clamp(waited * kIntervalsPerWait, kShortestInterval, kLongestInterval);
}

void find_main_thread() {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  nb::module_::import_("os").attr("register_at_fork")(
      nb::arg("after_in_child") =
          nb::cpp_function([] { main_thread = PyThread_get_thread_ident(); }));
}

}  // namespace softlane::python
