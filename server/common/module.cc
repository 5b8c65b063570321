#include "server/common/module.h"

#include <dlfcn.h>

#include "base/files.h"
#include "base/status.h"

namespace kerf {

absl::StatusOr<void*> LoadModule(const char* file, const char* entry) {
  void* module = dlopen(BundledFile(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = module == nullptr ? nullptr : dlsym(module, entry);
  if (function != nullptr) return function;
  return Error(absl::StatusCode::kFailedPrecondition, "cannot load the module %s: %s", file,
               dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread.
}

}  // namespace kerf
