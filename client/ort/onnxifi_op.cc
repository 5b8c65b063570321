// libkerf_ort_ops.so: kerf's kernels and the Onnxifi op for ONNX Runtime. That op's graph lives in
// the kerfd at the session's "kerf.server" entry, or else at $KERF_SERVER.

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <functional>

#include "backends/ort/lookup_op/op.h"
#include "base/lookup_op.h"
#include "base/onnx_op.h"
#include "base/text.h"
#include "client/transport/remote_graph.h"
#include "client/transport/rpc_error.h"

namespace kerf {
namespace {

std::string_view BytesOf(Ort::ConstValue tensor) {
  return {static_cast<const char*>(tensor.GetTensorRawData()), tensor.GetTensorSizeInBytes()};
}

// The payload refers to the weights by digest, so the host has none to pass.
transport::RemoteGraph Acquire(Ort::ConstKernelInfo info) {
  const Ort::Value payload =
      info.GetTensorAttribute(onnx_op::kPayload, Ort::AllocatorWithDefaultOptions());
  const Ort::KeyValuePairs entries = info.GetConfigEntries();
  const auto entry = [&](const char* key) {
    const char* value = entries.GetValue(key);
    return value == nullptr ? "" : value;
  };
  return {transport::Settings::FromEnvironment(entry("kerf.server")),
          BytesOf(payload.GetConst()),
          {},
          transport::RunTimeout(entry("kerf.run_timeout"))};
}

class Kernel {
 public:
  explicit Kernel(Ort::ConstKernelInfo info)
      : graph_(Acquire(info)), input_names_(graph_.InputNames()) {
    if (input_names_.size() != info.GetInputCount()) throw Mismatch("inputs");
    for (size_t i = 0; i < info.GetOutputCount(); ++i) {
      output_types_.push_back(
          info.GetOutputTypeInfo(i).GetTensorTypeAndShapeInfo().GetElementType());
    }
  }

  // Called concurrently.
  void Compute(Ort::KernelContext context) {
    std::vector<std::vector<int64_t>> dims(input_names_.size());
    std::vector<TensorView> inputs;
    inputs.reserve(dims.size());
    for (size_t i = 0; i < dims.size(); ++i) {
      const Ort::ConstValue input = context.GetInput(i);
      if (input == nullptr) throw Mismatch("inputs");
      const Ort::TensorTypeAndShapeInfo info = input.GetTensorTypeAndShapeInfo();
      const std::optional<DType> dtype = DTypeFromOnnx(info.GetElementType());
      if (!dtype) throw Mismatch("inputs");
      dims[i] = info.GetShape();
      inputs.push_back({input_names_[i], *dtype, dims[i], BytesOf(input)});
    }
    size_t written = 0;
    graph_.Run(inputs, [&](const TensorView& output) {
      if (written == output_types_.size() || DTypeFromOnnx(output_types_[written]) != output.dtype)
        throw Mismatch("outputs");
      Ort::UnownedValue target =
          context.GetOutput(written++, output.dims.data(), output.dims.size());
      std::ranges::copy(output.bytes, static_cast<char*>(target.GetTensorMutableRawData()));
    });
    if (written != output_types_.size()) throw Mismatch("outputs");
  }

 private:
  static std::runtime_error Mismatch(const std::string& what) {
    return std::runtime_error("the Onnxifi node's " + what +
                              " are not those of its partition; transform the source model again");
  }

  transport::RemoteGraph graph_;
  std::vector<std::string> input_names_;
  std::vector<ONNXTensorElementDataType> output_types_;
};

// No exception may cross into the host, whose C++ library is not ours.
OrtStatus* Guard(const std::function<void()>& work) noexcept {
  const auto failure = [](OrtErrorCode code, const std::exception& error) {
    return Ort::GetApi().CreateStatus(code, ("kerf: " + Printable(error.what())).c_str());
  };
  try {
    work();
    return nullptr;
  } catch (const transport::RpcError& error) {
    return failure(
        error.code() == transport::Code::kInvalidArgument ? ORT_INVALID_ARGUMENT : ORT_FAIL, error);
  } catch (const std::exception& error) {
    return failure(ORT_FAIL, error);
  }
}

// Variadic and of mixed types on both sides.
OrtCustomOp DefineOp() {
  OrtCustomOp op{.version = ORT_API_VERSION};
  op.GetName = [](const OrtCustomOp*) { return onnx_op::kType; };
  op.GetExecutionProviderType = [](const OrtCustomOp*) -> const char* { return nullptr; };
  op.GetStartVersion = op.GetEndVersion = [](const OrtCustomOp*) { return onnx_op::kVersion; };
  op.GetInputTypeCount = op.GetOutputTypeCount = [](const OrtCustomOp*) { return size_t{1}; };
  op.GetInputType = op.GetOutputType = [](const OrtCustomOp*, size_t) {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  };
  op.GetInputCharacteristic =
      op.GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_VARIADIC; };
  op.GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
  op.GetVariadicInputMinArity = [](const OrtCustomOp*) { return 0; };
  op.GetVariadicOutputMinArity = [](const OrtCustomOp*) { return 1; };
  op.GetVariadicInputHomogeneity =
      op.GetVariadicOutputHomogeneity = [](const OrtCustomOp*) { return 0; };
  op.CreateKernelV2 = [](const OrtCustomOp*, const OrtApi*, const OrtKernelInfo* info,
                         void** kernel) {
    return Guard([&] { *kernel = new Kernel(Ort::ConstKernelInfo(info)); });
  };
  op.KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
    return Guard([&] { static_cast<Kernel*>(kernel)->Compute(Ort::KernelContext(context)); });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  return op;
}

}  // namespace
}  // namespace kerf

// NOLINTNEXTLINE(misc-use-internal-linkage): ONNX Runtime finds it by name.
extern "C" OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "kerf needs ONNX Runtime 1.24 or later");
  [[maybe_unused]] static const bool kInitialized = (Ort::InitApi(api), true);
  return kerf::Guard([&] {
    // Sessions point to these for as long as they live, which may be past the exit handlers.
    const auto domain_of = [](const char* name, const OrtCustomOp* op) {
      auto* domain = new Ort::CustomOpDomain(name);
      domain->Add(op);
      return domain;
    };
    static const OrtCustomOp kOp = kerf::DefineOp();
    static const std::array kDomains = {
        domain_of(kerf::onnx_op::kDomain, &kOp),
        domain_of(kerf::lookup_op::kDomain, kerf::ort::PooledLookupOp(*api))};
    for (const Ort::CustomOpDomain* domain : kDomains)
      Ort::UnownedSessionOptions(options).Add(*domain);
  });
}
