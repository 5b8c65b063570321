#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "backends/onnxifi/abi.h"
#include "base/cancel.h"
#include "base/dtype.h"

// This folder turns a few C++ functions into a whole ONNXIFI library. It needs only the standard
// library, since it also runs inside other people's processes.
namespace kerf::provider {

// How a provider fails. It becomes a status and a message at the C boundary.
class Failure : public std::runtime_error {
 public:
  Failure(onnxStatus status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  onnxStatus status() const { return status_; }

 private:
  onnxStatus status_;
};

using OutputSink = std::function<void(const TensorView&)>;

class Runnable {
 public:
  virtual ~Runnable() = default;

  // Lends each output to `sink`, in the model's order. Called concurrently.
  virtual void Run(std::span<const TensorView> inputs, const RunControl& control,
                   const OutputSink& sink) = 0;

  // See kerfCountNodesFunction.
  virtual std::map<std::string, int64_t> NodesByProvider() const { return {}; }
};

struct Identity {
  std::string name;
  std::string version;
  std::string device;
  // How many backend ids to offer. They all behave alike.
  size_t backend_count = 1;
  // Extensions that are no functions, with spaces between them.
  std::string extensions;
};

// A further backend of a library, which kerfConfigureFunction has made. It saves no artifacts.
class Configured {
 public:
  virtual ~Configured() = default;

  // As the functions of the same names below.
  virtual Identity Identify() const = 0;
  virtual void CheckCompatibility(std::string_view model) const = 0;
  virtual std::unique_ptr<Runnable> InitGraph(std::string_view model,
                                              std::span<const TensorView> weights) const = 0;
};

// The extensions of the same names in abi.h.
struct Compiler {
  std::string (*infer_types)(std::string_view model);
  void (*save_artifact)(std::string_view model, std::span<const TensorView> weights,
                        const char* folder);
  std::unique_ptr<Runnable> (*load_artifact)(const char* folder,
                                             std::span<const char* const> files);
  // May be null.
  std::unique_ptr<Configured> (*configure)(std::string_view options) = nullptr;
};

// Each library defines these.
Identity Identify();
void CheckCompatibility(std::string_view model);
// Null for a library that compiles nothing itself.
const Compiler* GetCompiler();
// The weights only last for the call.
std::unique_ptr<Runnable> InitGraph(std::string_view model, std::span<const TensorView> weights);

}  // namespace kerf::provider
