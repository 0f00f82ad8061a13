// Why this pool is our own: pthreadpool ignores a thread that fails to start, makes concurrent
// callers queue on a mutex, and has no fork handler. GNU OpenMP hangs in a forked child, and oneTBB
// must be finalised before a fork, which a library cannot ask of its host.
//
// A caller posts a job, then takes tasks from it like any helper. So it waits only for tasks that
// are running, never for a helper that is busy, asleep, or could not be started.
#include "platform/thread_pool.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <new>
#include <type_traits>
#include <vector>

#include "core/arena.h"
#include "platform/cores.h"
#include "tuning/tuning.h"

namespace softlane::detail {
namespace {

// Calls on every ISA share the pool.
constexpr std::chrono::microseconds kSpinTime{kTuning.generic.threads.spin_microseconds};
// A caller beyond this many at once works alone.
constexpr size_t kMaxJobs = 32;

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// False if `done` did not come true within kSpinTime.
template <class Done>
bool spin_until(const Done& done) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    relax_cpu();
  }
  return true;
}

class Lock {
 public:
  explicit Lock(pthread_mutex_t& mutex) : mutex_(mutex) { pthread_mutex_lock(&mutex_); }
  ~Lock() { pthread_mutex_unlock(&mutex_); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  pthread_mutex_t& mutex_;
};

// Jobs live in the pool and are reused, so a helper may look at one at any time. It reads `task`
// and `data` only while it holds a claim, which keeps the caller from leaving.
struct alignas(kCacheLine) Job {
  std::atomic<bool> in_use{false};
  std::atomic<size_t> unclaimed{0};  // tasks 1 to this are still to be had; task 0 is the caller's
  std::atomic<size_t> unfinished{0};
  softlane_task task = nullptr;
  void* data = nullptr;

  // A task's index, or 0 if none is left.
  size_t claim() {
    size_t index = unclaimed;
    while (index != 0 && !unclaimed.compare_exchange_weak(index, index - 1)) relax_cpu();
    return index;
  }
};

class Pool {
 public:
  void run(softlane_task task, void* data, size_t count) {
    Job* job = count > 1 ? free_job() : nullptr;
    if (job == nullptr) {
      for (size_t index = 0; index < count; ++index) task(data, index);
      return;
    }
    job->task = task;
    job->data = data;
    job->unfinished = count - 1;
    job->unclaimed = count - 1;
    wake_helpers();
    if (started_ < count - 1) start_helpers(count - 1);

    task(data, 0);
    while (const size_t index = job->claim()) {
      task(data, index);
      --job->unfinished;
    }
    wait_for(*job);
    job->in_use = false;
  }

  // Calls still work afterwards, on their own thread.
  void stop() {
    {
      const Lock lock(mutex_);
      stopped_ = true;
      pthread_cond_broadcast(&posted_);
    }
    for (size_t helper = 0; helper < started_; ++helper) pthread_join(helpers_[helper], nullptr);
  }

 private:
  Job* free_job() {
    for (Job& job : jobs_) {
      if (!job.in_use.exchange(true)) return &job;
    }
    return nullptr;
  }

  [[nodiscard]] size_t unclaimed_tasks() const {
    size_t tasks = 0;
    for (const Job& job : jobs_) tasks += job.unclaimed;
    return tasks;
  }

  // A helper stops counting as ready before it claims or sleeps, so this never wakes too few.
  void wake_helpers() {
    const size_t tasks = unclaimed_tasks();
    const size_t ready = ready_;
    if (tasks <= ready) return;
    { const Lock lock(mutex_); }  // a helper that saw no task is now surely waiting
    for (size_t woken = ready; woken < tasks; ++woken) pthread_cond_signal(&posted_);
  }

  // If the system refuses a thread, this call does without and the next one asks again.
  void start_helpers(size_t wanted) {
    std::vector<int> cpus;
    try {
      cpus = allowed_cpus();
    } catch (const std::bad_alloc&) {
      return;
    }
    // Helpers inherit this mask, which leaves the host's signals to the host's threads.
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, own);
    const Lock lock(mutex_);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    while (!stopped_ && started_ < wanted && started_ < helpers_.size() &&
           pthread_create(&helpers_[started_], nullptr, helper_main, this) == 0) {
      move_to_cpus(helpers_[started_], cpus);  // the thread that started it may be pinned
      ++started_;
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  static void* helper_main(void* pool) {
#if defined(__linux__)
    pthread_setname_np(pthread_self(), "softlane");
#endif
    static_cast<Pool*>(pool)->help();
    return nullptr;
  }

  void help() {
    const auto needed = [this] { return stopped_ || unclaimed_tasks() != 0; };
    ++ready_;
    while (!stopped_) {
      for (Job& job : jobs_) {
        if (job.unclaimed != 0) help_with(job);
      }
      if (spin_until(needed)) continue;
      const Lock lock(mutex_);
      --ready_;
      // Not a loop: a helper woken too late for one call spins again, to be in time for the next.
      if (!needed()) pthread_cond_wait(&posted_, &mutex_);
      ++ready_;
    }
  }

  void help_with(Job& job) {
    --ready_;
    const size_t index = job.claim();
    if (index != 0) job.task(job.data, index);
    ++ready_;
    if (index != 0 && --job.unfinished == 0 && sleeping_callers_ != 0) {
      const Lock lock(mutex_);
      pthread_cond_broadcast(&finished_);
    }
  }

  void wait_for(const Job& job) {
    if (spin_until([&job] { return job.unfinished == 0; })) return;
    const Lock lock(mutex_);
    ++sleeping_callers_;
    while (job.unfinished != 0) pthread_cond_wait(&finished_, &mutex_);
    --sleeping_callers_;
  }

  std::array<Job, kMaxJobs> jobs_{};
  alignas(kCacheLine) std::atomic<size_t> ready_{0};  // helpers that are awake and have no task
  alignas(kCacheLine) std::atomic<bool> stopped_{false};
  std::atomic<size_t> started_{0};
  std::atomic<size_t> sleeping_callers_{0};
  alignas(kCacheLine) pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t posted_ = PTHREAD_COND_INITIALIZER;
  pthread_cond_t finished_ = PTHREAD_COND_INITIALIZER;
  std::array<pthread_t, SOFTLANE_MAX_THREADS - 1> helpers_{};
};

// Neither constructed nor destroyed at run time, so a host may call from its own static
// constructors and destructors, or exit while another thread is inside a call.
constinit Pool pool;
static_assert(std::is_trivially_destructible_v<Pool>);

// A child has none of the helpers and none of the other callers, so it starts from nothing.
[[gnu::constructor]] void reset_pool_in_children() {
  pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });
}

// After dlclose the helpers' code is gone.
[[gnu::destructor]] void stop_pool() { pool.stop(); }

}  // namespace

void run_on_default_pool(softlane_task task, void* task_data, size_t count) {
  pool.run(task, task_data, count);
}

}  // namespace softlane::detail
