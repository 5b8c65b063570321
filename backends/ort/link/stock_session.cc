#include "backends/ort/link/stock_session.h"

#include <algorithm>
#include <array>
#include <set>

#include "backends/ort/errors.h"
#include "backends/ort/kernels.h"
#include "backends/ort/link/nodes.h"
#include "backends/ort/saved_data.h"
#include "base/reason.h"
#include "onnx/onnx_pb.h"
#include "onnxruntime_cxx_api.h"

namespace kerf::ort {
namespace {

namespace fs = std::filesystem;

Ort::SessionOptions OptionsFor(const fs::path& data) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  options.DisableCpuMemArena();
  options.Add(KernelDomain());
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  options.AddConfigEntry("session.model_external_initializers_file_folder_path", data.c_str());
  return options;
}

using TypeGetter = Ort::TypeInfo (Ort::Session::*)(size_t) const;

std::vector<Interface::Value> ValuesOf(const Ort::Session& session, std::vector<std::string> names,
                                       TypeGetter type_at) {
  std::vector<Interface::Value> values;
  for (std::string& name : names) {
    const Ort::TypeInfo type = (session.*type_at)(values.size());
    Interface::Value& value = values.emplace_back(std::move(name));
    if (type.GetONNXType() != ONNX_TYPE_TENSOR) continue;
    const Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
    value.dims = tensor.GetShape();
    for (const char* dim : tensor.GetSymbolicDimensions()) value.dim_names.emplace_back(dim);
  }
  return values;
}

absl::StatusOr<Interface> Open(const onnx::ModelProto& model, const Ort::SessionOptions& options) {
  static const Ort::Env* const kEnvironment = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "kerf");
  try {
    const std::string bytes = model.SerializeAsString();
    const Ort::Session session(*kEnvironment, bytes.data(), bytes.size(), options);
    return Interface{ValuesOf(session, session.GetInputNames(), &Ort::Session::GetInputTypeInfo),
                     ValuesOf(session, session.GetOverridableInitializerNames(),
                              &Ort::Session::GetOverridableInitializerTypeInfo),
                     ValuesOf(session, session.GetOutputNames(), &Ort::Session::GetOutputTypeInfo)};
  } catch (const Ort::Exception& error) {
    if (LacksMemory(error.what())) return absl::ResourceExhaustedError("it ran out of memory");
    const std::string message = WithoutSourceCode(error.what());
    return error.GetOrtErrorCode() == ORT_NOT_IMPLEMENTED ? absl::UnimplementedError(message)
                                                          : absl::InvalidArgumentError(message);
  }
}

// ONNX Runtime 1.24 folds that Pad's zeros into the pool's own padding, which is minus infinity.
// Later releases do not, and must not inherit it.
bool PadsForMaxPool(const onnx::ModelProto& model) {
  std::set<std::string_view> padded;
  return AnyNode(model, [&](const onnx::NodeProto& node) {
    if (node.input().empty() || node.output().empty()) return false;
    const bool reads_padded = padded.contains(node.input(0));
    const std::string& op = node.op_type();
    if (op == "Pad" || (reads_padded && (op == "Cast" || op == "Identity" || op == "Transpose")))
      padded.insert(node.output(0));
    return reads_padded && op == "MaxPool";
  });
}

// ONNX Runtime reports a write that failed as it does a model that is wrong.
bool IsFull(const fs::path& folder) {
  constexpr uintmax_t kLeastRoom = 1 << 20;
  std::error_code error;
  return fs::space(folder, error).available < kLeastRoom;
}

}  // namespace

onnx::ModelProto EmptyModel() {
  constexpr int64_t kCommonOpset = 17;
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION_2021_7_30);
  model.add_opset_import()->set_version(kCommonOpset);
  return model;
}

absl::StatusOr<Interface> OpenAsWorker(const onnx::ModelProto& model, const fs::path& data) {
  return Open(model, OptionsFor(data));
}

bool OpensLessOptimized(const onnx::ModelProto& model, const fs::path& data) {
  return std::ranges::any_of(std::array{ORT_ENABLE_BASIC, ORT_DISABLE_ALL}, [&](auto level) {
    Ort::SessionOptions options = OptionsFor(data);
    options.SetGraphOptimizationLevel(level);
    return Open(model, options).ok();
  });
}

absl::StatusOr<Interface> Optimize(const onnx::ModelProto& model, const fs::path& data,
                                   bool portable, const fs::path& folder) {
  Ort::SessionOptions options = OptionsFor(data);
  // The levels above lay tensors out for the CPU.
  if (portable) options.SetGraphOptimizationLevel(ORT_ENABLE_EXTENDED);
  if (PadsForMaxPool(model))
    options.AddConfigEntry("optimization.disable_specified_optimizers", "Pad_Fusion");
  SaveOptimizedInto(folder, /*with_packing=*/!portable, options);
  absl::StatusOr<Interface> opened = Open(model, options);
  if (IsFull(folder))
    return reason::With(reason::kNoRoom, absl::ResourceExhaustedError("the disk is full"));
  return opened;
}

}  // namespace kerf::ort
