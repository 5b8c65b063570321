#include "backends/ort/providers/provider_session.h"

#include <mutex>
#include <optional>
#include <set>

#include "backends/ort/errors.h"
#include "backends/ort/watchdog.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

class ProviderSession final : public provider::Runnable {
 public:
  ProviderSession(const Library& ort, Owned<OrtSession> session, const onnx::GraphProto& graph,
                  bool takes_turns)
      : ort_(ort), session_(std::move(session)), takes_turns_(takes_turns) {
    for (const onnx::ValueInfoProto& input : graph.input()) input_names_.insert(input.name());
    for (const onnx::ValueInfoProto& output : graph.output())
      output_names_.push_back(output.name());
    for (const std::string& name : output_names_) output_pointers_.push_back(name.c_str());
  }

  void Run(std::span<const TensorView> inputs, const RunControl& control,
           const provider::OutputSink& sink) override {
    std::vector<TensorView> known(inputs.begin(), inputs.end());
    std::erase_if(known,
                  [&](const TensorView& input) { return !input_names_.contains(input.name); });
    const std::vector<Owned<OrtValue>> outputs = Execute({ort_, known}, control);
    for (size_t i = 0; i < outputs.size(); ++i) Lend(output_names_[i], outputs[i].get(), sink);
  }

  std::map<std::string, int64_t> NodesByProvider() const override {
    const OrtEpAssignedSubgraph* const* subgraphs = nullptr;
    size_t count = 0;
    ort_.Check(ort_->Session_GetEpGraphAssignmentInfo(session_.get(), &subgraphs, &count));
    std::map<std::string, int64_t> counts;
    for (const OrtEpAssignedSubgraph* subgraph : std::span(subgraphs, count)) {
      const char* provider = nullptr;
      const OrtEpAssignedNode* const* nodes = nullptr;
      size_t node_count = 0;
      ort_.Check(ort_->EpAssignedSubgraph_GetEpName(subgraph, &provider));
      ort_.Check(ort_->EpAssignedSubgraph_GetNodes(subgraph, &nodes, &node_count));
      counts[provider] += static_cast<int64_t>(node_count);
    }
    return counts;
  }

 private:
  std::vector<Owned<OrtValue>> Execute(const Borrowed& inputs, const RunControl& control) {
    OrtRunOptions* options = nullptr;
    ort_.Check(ort_->CreateRunOptions(&options));
    const Owned<OrtRunOptions> owned_options(options, ort_->ReleaseRunOptions);
    std::optional<Watch> watch;
    if (control.cancelled) {
      watch.emplace([&] {
        if (control.cancelled()) ort_->ReleaseStatus(ort_->RunOptionsSetTerminate(options));
      });
    }
    static std::mutex turn;
    const auto lock = takes_turns_ ? std::unique_lock(turn) : std::unique_lock<std::mutex>();
    std::vector<OrtValue*> values(output_names_.size());
    OrtStatus* error =
        ort_->Run(session_.get(), options, inputs.names(), inputs.values(), inputs.size(),
                  output_pointers_.data(), values.size(), values.data());
    std::vector<Owned<OrtValue>> outputs;
    outputs.reserve(values.size());
    for (OrtValue* value : values) outputs.emplace_back(value, ort_->ReleaseValue);
    if (error != nullptr) ort_.Check(error, StatusOfRun(ort_->GetErrorCode(error), ""));
    return outputs;
  }

  void Lend(std::string_view name, OrtValue* value, const provider::OutputSink& sink) const {
    OrtTensorTypeAndShapeInfo* info = nullptr;
    ort_.Check(ort_->GetTensorTypeAndShape(value, &info));
    const Owned<OrtTensorTypeAndShapeInfo> owned(info, ort_->ReleaseTensorTypeAndShapeInfo);
    ONNXTensorElementDataType element_type{};
    size_t rank = 0;
    ort_.Check(ort_->GetTensorElementType(info, &element_type));
    ort_.Check(ort_->GetDimensionsCount(info, &rank));
    std::vector<int64_t> dims(rank);
    ort_.Check(ort_->GetDimensions(info, dims.data(), rank));
    const std::optional<DType> dtype = DTypeFromOnnx(element_type);
    if (!dtype) {
      throw provider::Failure(ONNXIFI_STATUS_UNSUPPORTED_DATATYPE,
                              "an output has an unsupported element type");
    }
    void* data = nullptr;
    ort_.Check(ort_->GetTensorMutableData(value, &data));
    const auto size = static_cast<size_t>(ByteSize(*dtype, dims).value_or(0));
    sink({name, *dtype, dims, {static_cast<const char*>(data), size}});
  }

  const Library& ort_;
  Owned<OrtSession> session_;
  bool takes_turns_;
  std::set<std::string, std::less<>> input_names_;
  std::vector<std::string> output_names_;
  std::vector<const char*> output_pointers_;
};

}  // namespace

Borrowed::Borrowed(const Library& ort, std::span<const TensorView> tensors) {
  OrtMemoryInfo* cpu = nullptr;
  ort.Check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
  const Owned<OrtMemoryInfo> owned(cpu, ort->ReleaseMemoryInfo);
  for (const TensorView& tensor : tensors) {
    OrtValue* value = nullptr;
    ort.Check(ort->CreateTensorWithDataAsOrtValue(
        cpu, const_cast<char*>(tensor.bytes.data()), tensor.bytes.size(), tensor.dims.data(),
        tensor.dims.size(), static_cast<ONNXTensorElementDataType>(tensor.dtype), &value));
    value_pointers_.push_back(values_.emplace_back(value, ort->ReleaseValue).get());
    name_pointers_.push_back(names_.emplace_back(tensor.name).c_str());
  }
}

std::unique_ptr<provider::Runnable> MakeRunnable(const Library& ort, Owned<OrtSession> session,
                                                 const onnx::GraphProto& graph, bool takes_turns) {
  return std::make_unique<ProviderSession>(ort, std::move(session), graph, takes_turns);
}

}  // namespace kerf::ort
