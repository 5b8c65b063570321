#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/provider/provider.h"
#include "onnxruntime_c_api.h"

namespace kerf::ort {

// Releases what it owns through the library that made it.
template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// One ONNX Runtime in this process. The C++ API can reach only one, so this has its C API. Its
// functions throw a provider::Failure.
class Library {
 public:
  // Loads each file once, and for good. An empty `path` gives the bundled one.
  static const Library& At(const std::string& path);

  const OrtApi* operator->() const { return api_; }
  const std::string& version() const { return version_; }
  OrtEnv* env() const { return env_; }

  // Takes a call's result, and throws it with `status` if it is an error.
  void Check(OrtStatus* result, onnxStatus status = ONNXIFI_STATUS_INTERNAL_ERROR) const;

  // Registers the plugin once, and returns the devices that it has added.
  std::vector<const OrtEpDevice*> DevicesOf(const std::string& plugin) const;

 private:
  explicit Library(const OrtApiBase& base);

  std::vector<const OrtEpDevice*> Devices() const;

  const OrtApi* api_;
  std::string version_;
  OrtEnv* env_ = nullptr;
};

}  // namespace kerf::ort
