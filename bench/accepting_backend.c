// The libonnxifi.so for Caffe2's own transformer: it accepts every op at once, and runs nothing.

#include <stddef.h>
#include <stdint.h>

enum { kSuccess = 0, kFallback = 1, kUnavailable = 0x0405 };

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): the ABI's own names.
int32_t onnxGetBackendIDs(void** ids, size_t* count) {
  static char id;
  *count = 1;
  if (ids == NULL) return kFallback;
  *ids = &id;
  return kSuccess;
}

// Caffe2 sends NetDefs, which is its faster way, to a backend whose device has this name.
int32_t onnxGetBackendInfo(void* id, int32_t what, char* value, size_t* size) {
  (void)id;
  (void)what;
  static const char kDevice[] = "Caffe2";
  *size = sizeof(kDevice);
  if (value == NULL) return kFallback;
  for (size_t i = 0; i < sizeof(kDevice); ++i) value[i] = kDevice[i];
  return kSuccess;
}

int32_t onnxGetBackendCompatibility(void) { return kSuccess; }
int32_t onnxReleaseBackendID(void) { return kSuccess; }

// Caffe2 wants these to exist.
#define KERF_UNUSED(name) \
  int32_t name(void) { return kUnavailable; }
KERF_UNUSED(onnxInitBackend)
KERF_UNUSED(onnxReleaseBackend)
KERF_UNUSED(onnxInitEvent)
KERF_UNUSED(onnxSignalEvent)
KERF_UNUSED(onnxGetEventState)
KERF_UNUSED(onnxWaitEvent)
KERF_UNUSED(onnxReleaseEvent)
KERF_UNUSED(onnxInitGraph)
KERF_UNUSED(onnxSetGraphIO)
KERF_UNUSED(onnxRunGraph)
KERF_UNUSED(onnxReleaseGraph)
KERF_UNUSED(onnxGetExtensionFunctionAddress)
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
