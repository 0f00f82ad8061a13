#include "pytorch.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

namespace softlane::python {
namespace {

// What GCC turns `#pragma omp parallel` into. LLVM's and Intel's OpenMP runtimes have it too.
using GompParallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

void openmp_parallel_for(void* gomp_parallel, softlane_task task, void* task_data, size_t count) {
  struct Tasks {
    softlane_task task;
    void* data;
    size_t count;
    std::atomic<size_t> next{0};
  } tasks{task, task_data, count};
  const auto drain = [](void* data) {
    Tasks& shared = *static_cast<Tasks*>(data);
    for (size_t index = shared.next++; index < shared.count; index = shared.next++) {
      shared.task(shared.data, index);
    }
  };
  // Always the whole team, as PyTorch does: libgomp ends the threads that a smaller one leaves out.
  reinterpret_cast<GompParallel>(gomp_parallel)(drain, &tasks, 0, 0);
}

// Looks where the dynamic linker looked for PyTorch: a preloaded runtime comes before its own.
void* find_gomp_parallel() {
  const nb::object library = torch_helper("openmp_user")();
  if (library.is_none()) return nullptr;
  if (void* global = dlsym(RTLD_DEFAULT, "GOMP_parallel")) return global;
  void* handle = dlopen(nb::borrow<nb::bytes>(library).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return handle == nullptr ? nullptr : dlsym(handle, "GOMP_parallel");
}

}  // namespace

// The statics below are guarded by the GIL, and start as constants: an initialiser that ran Python
// could give up the GIL while other threads wait for it to finish.

bool is_torch_tensor(nb::handle value) {
  static PyTypeObject* tensor_type = nullptr;
  if (tensor_type == nullptr) {
    PyObject* torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (torch == nullptr) return false;
    nb::object type = nb::getattr(torch, "Tensor", nb::none());
    if (!type.is_type()) return false;
    tensor_type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
  }
  return PyObject_TypeCheck(value.ptr(), tensor_type) != 0;
}

nb::object torch_helper(const char* name) {
  static PyObject* helpers = nullptr;
  if (helpers == nullptr) helpers = nb::module_::import_("softlane._tensors").release().ptr();
  return nb::handle(helpers).attr(name);
}

void use_torch_threads(softlane_context& context) {
  static bool searched = false;
  static void* gomp_parallel = nullptr;
  if (!searched) {
    gomp_parallel = find_gomp_parallel();
    searched = true;
  }
  // Asking also makes PyTorch apply its setting to this thread's OpenMP team.
  const int team = std::min(nb::cast<int>(torch_helper("get_num_threads")()), SOFTLANE_MAX_THREADS);
  context.threads = context.threads == 0 ? team : std::min(context.threads, team);
  if (gomp_parallel == nullptr) return;
  context.parallel_for = openmp_parallel_for;
  context.pool = gomp_parallel;
}

}  // namespace softlane::python
