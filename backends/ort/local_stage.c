// The local libonnxifi.so. Caffe2 has its own protobuf in the global scope, which the backend must
// not bind to. So this stage, which needs only libc, opens the backend with RTLD_DEEPBIND and
// forwards every call.

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "backends/onnxifi/abi.h"

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage, bugprone-macro-parentheses)
static void* library;

static void OpenBackend(void) {
  library = dlopen("$ORIGIN/../libkerf_ort_backend.so", RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): per thread in glibc.
  if (library == NULL) fprintf(stderr, "kerf: cannot load the local backend: %s\n", dlerror());
}

static void* Find(const char* name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, OpenBackend);
  return library == NULL ? NULL : dlsym(library, name);
}

#define FORWARD(name, parameters, arguments)                                       \
  __attribute__((visibility("default"))) onnxStatus name parameters {              \
    static void* _Atomic cached;                                                   \
    if (cached == NULL) cached = Find(#name);                                      \
    onnxStatus(*target) parameters = cached;                                       \
    return target == NULL ? ONNXIFI_STATUS_BACKEND_UNAVAILABLE : target arguments; \
  }

ONNXIFI_COMMON_FUNCTIONS(FORWARD)
FORWARD(onnxInitGraph,
        (onnxBackend handle, const uint64_t* properties, size_t model_size, const void* model,
         uint32_t weight_count, const void* weights, onnxGraph* graph, uint32_t max_seq_length,
         void* weight_reader),
        (handle, properties, model_size, model, weight_count, weights, graph, max_seq_length,
         weight_reader))
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage, bugprone-macro-parentheses)
