// The remote libonnxifi.so: graphs live in the kerfd at $KERF_SERVER.

#include "backends/provider/provider.h"

#include <vector>

#include "base/limits.h"
#include "base/size_outputs.h"
#include "client/transport/remote_graph.h"
#include "client/transport/rpc_error.h"

namespace kerf::provider {
namespace {

Failure FailureOf(const transport::RpcError& error) {
  switch (error.code()) {
    case transport::Code::kUnavailable:
      return {ONNXIFI_STATUS_BACKEND_UNAVAILABLE, error.what()};
    case transport::Code::kResourceExhausted:
      return {ONNXIFI_STATUS_NO_DEVICE_RESOURCES, error.what()};
    case transport::Code::kInvalidArgument:
      return {ONNXIFI_STATUS_MISMATCHING_SHAPE, error.what()};
    default:
      return {ONNXIFI_STATUS_INTERNAL_ERROR, error.what()};
  }
}

class Remote final : public Runnable {
 public:
  Remote(std::string_view model, std::span<const TensorView> weights)
      : graph_(transport::Settings::FromEnvironment(), model, weights) {}

  void Run(std::span<const TensorView> inputs, const RunControl& /*control*/,
           const OutputSink& sink) override {
    // kerfd has the tables already.
    std::vector<TensorView> sent(inputs.begin(), inputs.end());
    std::erase_if(sent, [](const TensorView& input) {
      return input.name.starts_with(size_outputs::kLentPrefix);
    });
    try {
      graph_.Run(sent, sink);
    } catch (const transport::RpcError& error) {
      throw FailureOf(error);
    }
  }

 private:
  transport::RemoteGraph graph_;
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
  } catch (const transport::RpcError& error) {
    throw FailureOf(error);
  }
}

}  // namespace kerf::provider
