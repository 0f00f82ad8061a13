/* dlclose_test LIBRARY: unloading the library must stop its threads before their code goes. */
#include <dirent.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "softlane/softlane.h"

#define REQUIRE(condition)                                  \
  if (!(condition)) {                                       \
    fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
    exit(1);                                                \
  }

static int count_threads(void) {
  DIR* tasks = opendir("/proc/self/task");
  int count = 0;
  REQUIRE(tasks != NULL);
  for (struct dirent* task; (task = readdir(tasks)) != NULL;) count += task->d_name[0] != '.';
  closedir(tasks);
  return count;
}

static void softmax_on_threads(void* library) {
  static float x[512][2048];
  const int64_t shape[] = {512, 2048};
  __typeof__(softlane_dense)* dense = dlsym(library, "softlane_dense");
  __typeof__(softlane_softmax)* softmax = dlsym(library, "softlane_softmax");
  REQUIRE(dense != NULL && softmax != NULL);
  const softlane_tensor tensor = dense(x, SOFTLANE_F32, 2, shape);
  const softlane_softmax_args args = {.struct_size = sizeof args, .x = tensor, .out = tensor};
  const softlane_context context = {.struct_size = sizeof context, .threads = 3};
  REQUIRE(softmax(NULL, NULL) == SOFTLANE_INVALID_ARGUMENT); /* touches thread-local storage */
  REQUIRE(softmax(&args, &context) == SOFTLANE_OK);
  REQUIRE(x[511][2047] == 1.0F / 2048);
}

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  const int threads = count_threads();
  for (int round = 0; round < 3; ++round) {
    void* library = dlopen(argv[1], RTLD_NOW);
    REQUIRE(library != NULL);
    softmax_on_threads(library);
    REQUIRE(count_threads() == threads + 2);
    REQUIRE(dlclose(library) == 0);
    REQUIRE(dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == NULL);
    /* A joined thread lingers in /proc for a moment. */
    for (int wait = 0; wait < 10000 && count_threads() != threads; ++wait) usleep(1000);
    REQUIRE(count_threads() == threads);
  }

  /* The fork handler must have gone with the library. */
  int status = -1;
  if (fork() == 0) _exit(0);
  REQUIRE(wait(&status) > 0 && status == 0);
  return 0;
}
