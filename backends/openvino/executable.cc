#include "backends/openvino/executable.h"

#include <algorithm>
#include <cstdio>
#include <deque>
#include <mutex>
#include <optional>

#include "backends/openvino/compile.h"
#include "backends/openvino/requests.h"
#include "backends/ort/session.h"
#include "backends/ort/watchdog.h"
#include "core/ir/signature.h"
#include "core/onnx/model.h"

namespace kerf::openvino {
namespace {

using provider::Failure;

Signature SignatureOf(std::string_view model) {
  const absl::StatusOr<Graph> graph = ReadOnnx(model);
  if (!graph.ok())
    throw Failure(ONNXIFI_STATUS_INVALID_MODEL, std::string(graph.status().message()));
  return Signature::Of(*graph);
}

std::string_view CheckAll(std::span<const TensorView> tensors) {
  for (const TensorView& tensor : tensors) {
    if (const std::string_view cause = CheckTensor(tensor); !cause.empty()) return cause;
  }
  return "";
}

class Executable final : public provider::Runnable {
 public:
  Executable(std::string model, const std::vector<std::string_view>& elements,
             std::shared_ptr<const void> owner)
      : model_(std::move(model)), owner_(std::move(owner)), signature_(SignatureOf(model_)) {
    if (elements.size() != signature_.weights.size())
      throw Failure(ONNXIFI_STATUS_INVALID_MODEL, "the model has another number of weights");
    for (const Port& port : signature_.weights) {
      const std::string_view bytes = elements[weights_.size()];
      if (std::ssize(bytes) != port.type.MaxBytes())
        throw Failure(ONNXIFI_STATUS_INVALID_MODEL, "a weight has the wrong size");
      weights_.push_back(
          {port.name, port.type.dtype, dims_.emplace_back(port.type.Bounds()), bytes});
      // A mask may well hold minus infinity, and the outputs show where that does harm.
      if (port.type.dtype == DType::kInt64 && unfit_weights_.empty())
        unfit_weights_ = CheckTensor(weights_.back());
    }
    Compiled compiled = Compile(model_, weights_);
    checks_ = std::move(compiled.checks);
    for (const ov::Output<const ov::Node>& port : compiled.model.inputs()) {
      const auto is_its = [&](const Port& input) { return port.get_names().contains(input.name); };
      const auto input = std::ranges::find_if(signature_.inputs, is_its);
      if (input == signature_.inputs.end())
        throw Failure(ONNXIFI_STATUS_UNSUPPORTED_OPERATOR, "OpenVINO has lost an input's name");
      ports_.emplace(input->name, port);
    }
    requests_ = std::make_unique<Requests>(std::move(compiled.model));
    WarmUp();
  }

  void Run(std::span<const TensorView> inputs, const RunControl& control,
           const provider::OutputSink& sink) override {
    std::string_view cause = unfit_weights_.empty() ? CheckAll(inputs) : unfit_weights_;
    if (cause.empty()) cause = TryRun(inputs, control, sink);
    if (cause.empty()) return;
    if (IsSet(control.cancelled))
      throw Failure(ONNXIFI_STATUS_INVALID_STATE, "the run was stopped");
    std::call_once(has_fallback_, [&] {
      // With its weights as inputs, the session neither copies nor packs them.
      fallback_ = ort::OpenSession({WithoutClaims(model_)});
      std::fprintf(stderr, "event=openvino_fallback cause=\"%s\"\n", std::string(cause).c_str());
    });
    std::vector<TensorView> all = weights_;
    all.insert(all.end(), inputs.begin(), inputs.end());
    fallback_->Run(all, control, sink);
  }

 private:
  // OpenVINO packs weights at the first run, and the memory of a load must include them.
  void WarmUp() {
    std::deque<Tensor> zeros;
    std::vector<TensorView> inputs;
    for (const Port& port : signature_.inputs) {
      Tensor& tensor = zeros.emplace_back(port.type.dtype);
      for (const Dim& dim : port.type.dims)
        tensor.dims.push_back(dim.is_constant() ? dim.bound() : 1);
      tensor.bytes.resize(tensor.type().MaxBytes());
      inputs.push_back({port.name, tensor.dtype, tensor.dims, tensor.bytes});
    }
    TryRun(inputs, {}, [](const TensorView& /*output*/) {});
  }

  // Calls `sink` only if it returns no cause.
  std::string_view TryRun(std::span<const TensorView> inputs, const RunControl& control,
                          const provider::OutputSink& sink) {
    const Requests::Lease lease = requests_->Take();
    ov::InferRequest& request = *lease;
    std::deque<std::vector<int64_t>> dims;
    std::vector<TensorView> outputs;
    try {
      Infer(inputs, control, request);
      for (const Port& port : signature_.outputs) {
        const ov::Tensor tensor = request.get_output_tensor(outputs.size());
        if (tensor.get_element_type() != ElementTypeOf(port.type.dtype))
          return "an output has another type";
        const ov::Shape& shape = tensor.get_shape();
        outputs.push_back({port.name,
                           port.type.dtype,
                           dims.emplace_back(shape.begin(), shape.end()),
                           {static_cast<const char*>(tensor.data()), tensor.get_byte_size()}});
      }
      if (const std::string_view cause = checks_.Judge(request); !cause.empty()) return cause;
    } catch (const ov::Exception&) {
      return "OpenVINO fails on it";
    }
    if (const std::string_view cause = CheckAll(outputs); !cause.empty()) return cause;
    for (const TensorView& output : outputs) sink(output);
    return "";
  }

  void Infer(std::span<const TensorView> inputs, const RunControl& control,
             ov::InferRequest& request) const {
    for (const TensorView& input : inputs) {
      const auto port = ports_.find(input.name);
      if (port == ports_.end()) continue;
      // It writes to no input.
      request.set_tensor(port->second, ov::Tensor(ElementTypeOf(input.dtype),
                                                  ov::Shape(input.dims.begin(), input.dims.end()),
                                                  const_cast<char*>(input.bytes.data())));
    }
    std::optional<ort::Watch> watch;
    if (control.cancelled) {
      watch.emplace([&] {
        if (control.cancelled()) request.cancel();
      });
    }
    request.infer();
  }

  const std::string model_;
  const std::shared_ptr<const void> owner_;
  const Signature signature_;
  std::deque<std::vector<int64_t>> dims_;
  std::vector<TensorView> weights_;
  std::string_view unfit_weights_;
  InnerChecks checks_;
  std::map<std::string, ov::Output<const ov::Node>, std::less<>> ports_;
  std::unique_ptr<Requests> requests_;
  std::once_flag has_fallback_;
  std::unique_ptr<provider::Runnable> fallback_;
};

}  // namespace

std::unique_ptr<provider::Runnable> MakeExecutable(std::string model,
                                                   const std::vector<std::string_view>& weights,
                                                   std::shared_ptr<const void> owner) {
  return std::make_unique<Executable>(std::move(model), weights, std::move(owner));
}

}  // namespace kerf::openvino
