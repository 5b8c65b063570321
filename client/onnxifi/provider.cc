// The remote libonnxifi.so: graphs live in the kerfd at $KERF_SERVER.

#include "backends/provider/provider.h"

#include "client/runtime/remote_graph.h"
#include "client/runtime/rpc_error.h"
#include "core/base/limits.h"

namespace kerf::provider {
namespace {

Failure FailureOf(const runtime::RpcError& error) {
  switch (error.code()) {
    case runtime::Code::kUnavailable:
      return {ONNXIFI_STATUS_BACKEND_UNAVAILABLE, error.what()};
    case runtime::Code::kResourceExhausted:
      return {ONNXIFI_STATUS_NO_DEVICE_RESOURCES, error.what()};
    case runtime::Code::kInvalidArgument:
      return {ONNXIFI_STATUS_MISMATCHING_SHAPE, error.what()};
    default:
      return {ONNXIFI_STATUS_INTERNAL_ERROR, error.what()};
  }
}

class Remote final : public Runnable {
 public:
  Remote(std::string_view model, std::span<const TensorView> weights)
      : graph_(runtime::Settings::FromEnvironment(), model, weights) {}

  void Run(std::span<const TensorView> inputs, const RunControl& /*control*/,
           const OutputSink& sink) override {
    try {
      graph_.Run(inputs, sink);
    } catch (const runtime::RpcError& error) {
      throw FailureOf(error);
    }
  }

 private:
  runtime::RemoteGraph graph_;
};

}  // namespace

// The payload names its backend, so any backend_id that a server could have given will do.
Identity Identify() {
  return {
      .name = "kerfd", .version = KERF_VERSION, .device = "kerfd", .backend_count = kMaxBackends};
}

void CheckCompatibility(std::string_view /*model*/) {
  throw Failure(ONNXIFI_STATUS_UNSUPPORTED_OPERATOR, "only kerf transform can place ops on kerfd");
}

const Compiler* GetCompiler() { return nullptr; }

std::unique_ptr<Runnable> InitGraph(std::string_view model, std::span<const TensorView> weights) {
  try {
    return std::make_unique<Remote>(model, weights);
  } catch (const runtime::RpcError& error) {
    throw FailureOf(error);
  }
}

}  // namespace kerf::provider
