#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "backends/ort/session.h"

struct OrtSessionOptions;

namespace kerf::ort {

class Library;

// An ONNX Runtime with execution providers, as a backend's entry in the configuration names them.
// It gets none of kerf's own ops, which would split a graph that a device could take whole.
class Runtime {
 public:
  // `options` are JSON: the library's path as "runtime", empty for the bundled one, and "providers"
  // with a "name", a "library" or none, and "options". Throws unless all of them load.
  explicit Runtime(std::string_view options);

  // "onnxruntime-1.32.0+CUDA"
  std::string version() const;

  // As in session.h. What the providers do not take, the CPU's kernels must.
  void CheckKernels(std::string_view model) const;
  std::unique_ptr<provider::Runnable> OpenSession(const Model& model) const;

 private:
  struct Provider {
    std::string name;
    std::string library;
    std::map<std::string, std::string> options;
  };

  void AppendProviders(OrtSessionOptions* options) const;
  void Append(const Provider& provider, OrtSessionOptions* options) const;

  const Library* ort_;
  std::vector<Provider> providers_;
};

}  // namespace kerf::ort
