#include "backends/ort/session.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "backends/ort/allocator.h"
#include "backends/ort/artifact.h"
#include "backends/ort/errors.h"
#include "backends/ort/guards.h"
#include "backends/ort/kernels.h"
#include "backends/ort/prepared_model.h"
#include "backends/ort/saved_data.h"
#include "backends/ort/strings.h"
#include "backends/ort/watchdog.h"
#include "backends/resources.h"
#include "base/text.h"
#include "core/onnx/fuse/lookups.h"
#include "onnx/onnx_pb.h"
#include "onnxruntime_cxx_api.h"

namespace kerf::ort {
namespace {

using provider::Failure;

// One thread pool serves all graphs. It does not spin, since the workers want the same cores.
// Never destroyed: a host may release its graphs while it exits.
Ort::Env& Environment() {
  static Ort::Env* const env = [] {
    Ort::ThreadingOptions threads;
    threads.SetGlobalIntraOpNumThreads(UsableCpus());
    threads.SetGlobalInterOpNumThreads(1);
    threads.SetGlobalSpinControl(0);
    auto* made = new Ort::Env(threads, ORT_LOGGING_LEVEL_FATAL, "kerf");
    made->RegisterAllocator(SharedAllocator());
    return made;
  }();
  return *env;
}

Ort::SessionOptions OptionsFor(GraphOptimizationLevel level) {
  Ort::SessionOptions options;
  options.DisablePerSessionThreads();
  options.SetGraphOptimizationLevel(level);
  options.AddConfigEntry("session.use_env_allocators", "1");
  // It would keep a plan for every combination of input sizes that it has seen.
  options.DisableMemPattern();
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  // It folds a Pad's zeros into a MaxPool's own padding, which is minus infinity.
  options.AddConfigEntry("optimization.disable_specified_optimizers", "Pad_Fusion");
  return options;
}

Ort::Session Open(std::string_view model, const Ort::SessionOptions& options) {
  try {
    return {Environment(), model.data(), model.size(), options};
  } catch (const Ort::Exception& error) {
    throw Failure(LacksMemory(error.what()) ? ONNXIFI_STATUS_NO_SYSTEM_MEMORY
                                            : ONNXIFI_STATUS_UNSUPPORTED_OPERATOR,
                  WithoutSourceCode(error.what()));
  }
}

void AddOwnDomains(Ort::SessionOptions& options) {
  for (OrtCustomOpDomain* domain : {GuardDomain(), KernelDomain(), StringDomain()})
    options.Add(domain);
}

void AddOwnOps(Ort::SessionOptions& options) {
  // The first session that has a domain registers it for the process, and fails if another does so
  // at the same time. So a tiny one goes first.
  static std::once_flag registered;
  std::call_once(registered, [] {
    onnx::ModelProto model;
    model.set_ir_version(onnx::IR_VERSION_2021_7_30);
    model.add_opset_import()->set_version(17);
    onnx::ValueInfoProto& value = *model.mutable_graph()->add_input();
    value.set_name("x");
    value.mutable_type()->mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
    *model.mutable_graph()->add_output() = value;
    Ort::SessionOptions first = OptionsFor(ORT_DISABLE_ALL);
    AddOwnDomains(first);
    Open(model.SerializeAsString(), first);
  });
  AddOwnDomains(options);
}

Ort::Value Borrow(const TensorView& tensor) {
  return Ort::Value::CreateTensor(SharedAllocator()->Info(SharedAllocator()),
                                  const_cast<char*>(tensor.bytes.data()), tensor.bytes.size(),
                                  tensor.dims.data(), tensor.dims.size(),
                                  static_cast<ONNXTensorElementDataType>(tensor.dtype));
}

class Session final : public provider::Runnable {
 public:
  explicit Session(Ort::Session session)
      : session_(std::move(session)), output_names_(session_.GetOutputNames()) {
    for (std::string& name : session_.GetInputNames()) input_names_.insert(std::move(name));
    for (const std::string& name : output_names_) output_pointers_.push_back(name.c_str());
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  ~Session() override {
    session_ = Ort::Session(nullptr);
    ReleaseKeptBlocks();
  }

  void Run(std::span<const TensorView> inputs, const RunControl& control,
           const provider::OutputSink& sink) override {
    const std::vector<Ort::Value> outputs = Execute(inputs, control);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Ort::TensorTypeAndShapeInfo info = outputs[i].GetTensorTypeAndShapeInfo();
      const std::optional<DType> dtype = DTypeFromOnnx(info.GetElementType());
      if (!dtype) {
        throw Failure(ONNXIFI_STATUS_UNSUPPORTED_DATATYPE,
                      "output " + Quote(output_names_[i]) + " has an unsupported element type");
      }
      const std::vector<int64_t> dims = info.GetShape();
      const std::string_view bytes(static_cast<const char*>(outputs[i].GetTensorRawData()),
                                   outputs[i].GetTensorSizeInBytes());
      sink({output_names_[i], *dtype, dims, bytes});
    }
  }

 private:
  std::vector<Ort::Value> Execute(std::span<const TensorView> inputs, const RunControl& control) {
    std::vector<const char*> names;
    std::vector<Ort::Value> values;
    names.reserve(inputs.size());
    values.reserve(inputs.size());
    Ort::RunOptions options(nullptr);
    std::optional<Watch> watch;
    if (control.cancelled) {
      options = Ort::RunOptions();
      watch.emplace([&] {
        if (control.cancelled()) options.SetTerminate();
      });
    }
    const AllocationLimit limit(control.max_bytes);
    try {
      for (const TensorView& input : inputs) {
        const auto name = input_names_.find(input.name);
        if (name == input_names_.end()) continue;
        names.push_back(name->c_str());
        values.push_back(Borrow(input));
      }
      return session_.Run(options, names.data(), values.data(), values.size(),
                          output_pointers_.data(), output_pointers_.size());
    } catch (const Ort::Exception& error) {
      if (limit.was_reached())
        throw Failure(ONNXIFI_STATUS_NO_SYSTEM_MEMORY,
                      "the run needs more memory than it may have");
      throw Failure(StatusOfRun(error.GetOrtErrorCode(), error.what()),
                    WithoutSourceCode(error.what()));
    }
  }

  Ort::Session session_;
  absl::flat_hash_set<std::string> input_names_;
  std::vector<std::string> output_names_;
  std::vector<const char*> output_pointers_;
};

// Returns the large weights.
std::vector<TensorView> Finish(PreparedModel& model) {
  FuseLookups(model.proto());
  AddGuards(model.proto());
  return model.MakeInitializers();
}

Ort::Session Optimize(const Model& model, Ort::SessionOptions options) {
  PreparedModel prepared(model.bytes, model.weights);
  std::vector<std::string> names;
  std::vector<Ort::Value> values;
  for (const TensorView& weight : Finish(prepared)) {
    names.emplace_back(weight.name);
    values.push_back(Borrow(weight));
  }
  options.AddExternalInitializers(names, values);
  AddOwnOps(options);
  return Open(prepared.proto().SerializeAsString(), options);
}

Ort::Session OpenArtifact(const char* folder, const onnx::ModelProto& model) {
  Ort::SessionOptions options = OptionsFor(IsUnoptimized(model) ? ORT_ENABLE_ALL : ORT_DISABLE_ALL);
  AddOwnOps(options);
  options.AddConfigEntry("session.model_external_initializers_file_folder_path", folder);
  return Open(model.SerializeAsString(), options);
}

// Some kernels save packed weights that they cannot load. Those then pack their own at each load.
// False if the artifact does not load even so.
bool DropUnloadablePacking(const char* folder) {
  const auto loads_without = [&](const std::set<std::string>& op_types) {
    try {
      OpenArtifact(folder, ModelWithoutPacking(folder, op_types));
      return true;
    } catch (const Failure& failure) {
      if (failure.status() == ONNXIFI_STATUS_NO_SYSTEM_MEMORY) throw;
      return false;
    }
  };
  if (loads_without({})) return true;
  const std::set<std::string> packing = PackingOpTypes(folder);
  if (!loads_without(packing)) return false;
  std::set<std::string> dropped = packing;
  for (const std::string& type : packing) {
    dropped.erase(type);
    if (!loads_without(dropped)) dropped.insert(type);
  }
  DropPacking(folder, dropped);
  return true;
}

}  // namespace

std::string RuntimeVersion() { return Ort::GetVersionString(); }

void CheckKernels(std::string_view model) {
  try {
    Open(model, OptionsFor(ORT_DISABLE_ALL));
  } catch (const Failure&) {
    // That is quicker, but ONNX Runtime opens some models only once it has optimized them.
    Open(model, OptionsFor(ORT_ENABLE_ALL));
  }
}

std::string OutputTypes(std::string_view model) {
  // It infers again after each change that it makes, and then knows more sizes, as a host does.
  const Ort::Session session = Open(model, OptionsFor(ORT_ENABLE_ALL));
  onnx::GraphProto graph;
  for (size_t i = 0; i < session.GetOutputCount(); ++i) {
    onnx::ValueInfoProto& output = *graph.add_output();
    const Ort::TypeInfo type = session.GetOutputTypeInfo(i);
    if (type.GetONNXType() != ONNX_TYPE_TENSOR) continue;
    const Ort::ConstTensorTypeAndShapeInfo info = type.GetTensorTypeAndShapeInfo();
    onnx::TypeProto::Tensor& tensor = *output.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(info.GetElementType());
    if (!info.HasShape()) continue;
    onnx::TensorShapeProto& shape = *tensor.mutable_shape();
    const std::vector<const char*> names = info.GetSymbolicDimensions();
    for (const int64_t size : info.GetShape()) {
      const char* name = names[shape.dim_size()];
      if (size >= 0) {
        shape.add_dim()->set_dim_value(size);
      } else {
        shape.add_dim()->set_dim_param(name);
      }
    }
  }
  return graph.SerializeAsString();
}

std::unique_ptr<provider::Runnable> OpenSession(const Model& model) {
  return std::make_unique<Session>(Optimize(model, OptionsFor(ORT_ENABLE_ALL)));
}

void SaveArtifact(const Model& model, const char* folder) {
  Ort::SessionOptions options = OptionsFor(ORT_ENABLE_ALL);
  SaveOptimizedInto(folder, /*with_packing=*/true, options);
  Optimize(model, std::move(options));
  ReleaseKeptBlocks();
  SplitIntoArtifact(folder);
  if (!DropUnloadablePacking(folder)) SaveUnoptimizedArtifact(model, folder);
  ReleaseKeptBlocks();
}

void SaveUnoptimizedArtifact(const Model& model, const char* folder) {
  PreparedModel prepared(model.bytes, model.weights);
  const std::vector<TensorView> weights = Finish(prepared);
  WriteUnoptimized(prepared.proto(), weights, folder);
}

std::unique_ptr<provider::Runnable> LoadArtifact(const char* folder,
                                                 std::span<const char* const> files) {
  auto session = std::make_unique<Session>(OpenArtifact(folder, ModelOfArtifact(folder, files)));
  ReleaseKeptBlocks();  // Loading packs each weight once more, only to find its saved form.
  return session;
}

}  // namespace kerf::ort
