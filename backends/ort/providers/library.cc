#include "backends/ort/providers/library.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "backends/ort/errors.h"
#include "backends/resources.h"
#include "base/mutex.h"
#include "base/text.h"

namespace kerf::ort {
namespace {

using provider::Failure;

// Never destroyed, since graphs may be released while the process exits.
struct Loaded {
  static Loaded& Get() {
    static auto* const kLoaded = new Loaded;
    return *kLoaded;
  }

  Mutex mutex;
  std::map<const OrtApiBase*, Library> libraries KERF_GUARDED_BY(mutex);
  std::map<std::pair<const Library*, std::string>, std::vector<const OrtEpDevice*>> plugins
      KERF_GUARDED_BY(mutex);
};

// The bundled library is loaded by now, so that another of the same soname cannot take its place.
const OrtApiBase& Open(const std::string& path) {
  if (path.empty()) return *OrtGetApiBase();
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    throw Failure(ONNXIFI_STATUS_UNSUPPORTED_ATTRIBUTE,
                  // NOLINTNEXTLINE(concurrency-mt-unsafe): per thread in glibc.
                  absl::StrCat("cannot load its \"runtime\": ", dlerror()));
  }
  void* entry = dlsym(handle, "OrtGetApiBase");
  if (entry == nullptr)
    throw Failure(ONNXIFI_STATUS_UNSUPPORTED_ATTRIBUTE,
                  Quote(path) + " is not ONNX Runtime's library");
  return *reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
}

}  // namespace

const Library& Library::At(const std::string& path) {
  const OrtApiBase& base = Open(path);
  Loaded& loaded = Loaded::Get();
  const MutexLock lock(loaded.mutex);
  if (!loaded.libraries.contains(&base)) loaded.libraries.emplace(&base, Library(base));
  return loaded.libraries.at(&base);
}

Library::Library(const OrtApiBase& base)
    : api_(base.GetApi(ORT_API_VERSION)), version_(base.GetVersionString()) {
  if (api_ == nullptr) {
    throw Failure(ONNXIFI_STATUS_UNSUPPORTED_ATTRIBUTE,
                  absl::StrCat("its \"runtime\" is ONNX Runtime ", version_, ", and kerf needs 1.",
                               ORT_API_VERSION, " or later"));
  }
  // As the bundled backend has them, with which a library may share its one environment.
  OrtThreadingOptions* threads = nullptr;
  Check(api_->CreateThreadingOptions(&threads));
  const Owned<OrtThreadingOptions> owned(threads, api_->ReleaseThreadingOptions);
  Check(api_->SetGlobalIntraOpNumThreads(threads, UsableCpus()));
  Check(api_->SetGlobalInterOpNumThreads(threads, 1));
  Check(api_->SetGlobalSpinControl(threads, 0));
  Check(api_->CreateEnvWithGlobalThreadPools(ORT_LOGGING_LEVEL_FATAL, "kerf", threads, &env_));
  Check(api_->DisableTelemetryEvents(env_));
}

void Library::Check(OrtStatus* result, onnxStatus status) const {
  if (result == nullptr) return;
  const Owned<OrtStatus> error(result, api_->ReleaseStatus);
  const std::string_view message = api_->GetErrorMessage(result);
  throw Failure(LacksMemory(message) ? ONNXIFI_STATUS_NO_SYSTEM_MEMORY : status,
                WithoutSourceCode(message));
}

std::vector<const OrtEpDevice*> Library::Devices() const {
  const OrtEpDevice* const* devices = nullptr;
  size_t count = 0;
  Check(api_->GetEpDevices(env_, &devices, &count));
  return {devices, devices + count};
}

std::vector<const OrtEpDevice*> Library::DevicesOf(const std::string& plugin) const {
  Loaded& loaded = Loaded::Get();
  const MutexLock lock(loaded.mutex);
  if (const auto known = loaded.plugins.find({this, plugin}); known != loaded.plugins.end())
    return known->second;
  const std::vector<const OrtEpDevice*> before = Devices();
  const std::string name = absl::StrCat("kerf_plugin_", loaded.plugins.size());
  Check(api_->RegisterExecutionProviderLibrary(env_, name.c_str(), plugin.c_str()),
        ONNXIFI_STATUS_UNSUPPORTED_ATTRIBUTE);
  std::vector<const OrtEpDevice*> added = Devices();
  std::erase_if(added,
                [&](const OrtEpDevice* each) { return std::ranges::count(before, each) > 0; });
  return loaded.plugins[{this, plugin}] = added;
}

}  // namespace kerf::ort
