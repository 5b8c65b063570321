#include "backends/openvino/compile.h"

#include <algorithm>
#include <openvino/core/graph_util.hpp>
#include <openvino/core/version.hpp>
#include <openvino/op/constant.hpp>
#include <openvino/runtime/core.hpp>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "backends/provider/provider.h"
#include "backends/resources.h"
#include "base/limits.h"
#include "core/onnx/marks.h"
#include "core/onnx/model.h"
#include "core/onnx/tensors.h"
#include "core/precision/lower.h"
#include "core/precision/operands.h"
#include "onnx/onnx_pb.h"

namespace ov {
// The library exports it, but its wheel lacks the header.
// NOLINTNEXTLINE(readability-identifier-naming, misc-use-internal-linkage)
void disable_conversion(const std::shared_ptr<Node>& node, const element::Type& to);
}  // namespace ov

namespace kerf::openvino {
namespace {

using provider::Failure;

constexpr const char* kDevice = "CPU";

// Never destroyed: its plugins must outlive the graphs that are released at the exit.
ov::Core& Core() {
  static auto* const kCore = new ov::Core;
  return *kCore;
}

// OpenVINO's errors have a line for each layer that they pass, and the cause comes last.
[[noreturn]] void Refuse(const ov::Exception& error) {
  const std::vector<std::string_view> lines =
      absl::StrSplit(error.what(), '\n', absl::SkipWhitespace());
  throw Failure(ONNXIFI_STATUS_UNSUPPORTED_OPERATOR,
                absl::StrCat("OpenVINO refuses it: ", lines.empty() ? "" : lines.back()));
}

onnx::ModelProto Parse(std::string_view bytes) {
  onnx::ModelProto model;
  if (!model.ParseFromString(bytes))
    throw Failure(ONNXIFI_STATUS_INVALID_PROTOBUF, "the model is not an ONNX model");
  // OpenVINO would take what kerf expects for certain, and dimensions of one name for equal.
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.clear_value_info();
  for (onnx::ValueInfoProto& output : *graph.mutable_output())
    output.mutable_type()->mutable_tensor_type()->clear_shape();
  for (onnx::ValueInfoProto& input : *graph.mutable_input()) {
    if (!input.type().tensor_type().has_shape()) continue;
    for (auto& dim : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
      dim.clear_dim_param();
  }
  // The importer drops a Dropout, and with it the name of an input that it reads.
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.op_type() != "Dropout" || node.input().empty() || node.output().empty()) continue;
    node.set_op_type("Identity");
    node.clear_attribute();
    for (auto* names : {node.mutable_input(), node.mutable_output()})
      names->DeleteSubrange(1, names->size() - 1);
  }
  return model;
}

std::shared_ptr<ov::Model> Read(const onnx::ModelProto& model) {
  return Core().read_model(model.SerializeAsString(), ov::Tensor());
}

// Small weights may fix a shape, so the importer must see them.
void PutSmallWeightsInside(std::span<const TensorView> weights, onnx::GraphProto& graph) {
  for (const TensorView& weight : weights) {
    if (weight.bytes.size() > kMaxInlineBytes) continue;
    onnx::TensorProto& tensor = *graph.add_initializer();
    WriteTensor({weight.dtype, {weight.dims.begin(), weight.dims.end()}, std::string(weight.bytes)},
                tensor);
    tensor.set_name(weight.name);
  }
  FreezeInitializers(graph);
}

// The nodes that read a weight, directly or through ops on constants.
void KeepReadersExact(const ov::Output<ov::Node>& weight) {
  for (const ov::Input<ov::Node>& input : weight.get_target_inputs()) {
    const std::shared_ptr<ov::Node> reader = input.get_node()->shared_from_this();
    // The plugin asks about float16 for both.
    for (const ov::element::Type type : {ov::element::f16, ov::element::bf16})
      ov::disable_conversion(reader, type);
    if (std::string_view(reader->get_type_name()) == "Transpose" ||
        std::string_view(reader->get_type_name()) == "Reshape")
      KeepReadersExact(reader->output(0));
  }
}

// Those that could have been bf16, but are not.
std::set<std::string> ExactWeights(std::string_view model) {
  const absl::StatusOr<Graph> graph = ReadOnnx(model);
  if (!graph.ok())
    throw Failure(ONNXIFI_STATUS_INVALID_MODEL, std::string(graph.status().message()));
  std::set<std::string> exact;
  for (const Operand& operand : FindOperands(*graph)) {
    const Value& weight = graph->value(operand.weight);
    if (weight.precision == Precision::kFloat32) exact.insert(weight.name);
  }
  return exact;
}

void MakeConstants(std::span<const TensorView> weights, const std::set<std::string>& exact,
                   ov::Model& model) {
  std::map<std::string_view, const TensorView*> by_name;
  for (const TensorView& weight : weights) by_name[weight.name] = &weight;
  for (const auto& parameter : ov::ParameterVector(model.get_parameters())) {
    const auto found = by_name.find(parameter->get_friendly_name());
    if (found == by_name.end()) continue;
    const TensorView& weight = *found->second;
    const auto constant = std::make_shared<ov::op::v0::Constant>(
        ElementTypeOf(weight.dtype), ov::Shape(weight.dims.begin(), weight.dims.end()),
        weight.bytes.data(), /*so=*/nullptr);
    parameter->output(0).replace(constant->output(0));
    model.remove_parameter(parameter);
    if (exact.contains(std::string(weight.name))) KeepReadersExact(constant->output(0));
  }
  model.validate_nodes_and_infer_types();
}

ov::AnyMap PropertiesFor(ov::element::Type precision) {
  // It would pick bf16 by itself where the CPU has that, and quantize the activations of some ops.
  return {ov::hint::inference_precision(precision), ov::hint::dynamic_quantization_group_size(0),
          ov::hint::kv_cache_precision(precision),  ov::num_streams(1),
          ov::inference_num_threads(UsableCpus()),  ov::hint::enable_hyper_threading(true),
          ov::hint::enable_cpu_pinning(false)};
}

}  // namespace

std::string Version() {
  return absl::StrCat(OPENVINO_VERSION_MAJOR, ".", OPENVINO_VERSION_MINOR, ".",
                      OPENVINO_VERSION_PATCH);
}

bool HasBFloat16() { return __builtin_cpu_supports("avx512bf16"); }

ov::element::Type ElementTypeOf(DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kBool:    return ov::element::boolean;
    case DType::kInt32:   return ov::element::i32;
    case DType::kInt64:   return ov::element::i64;
    case DType::kFloat32: return ov::element::f32;
    default: break;
  }
  // clang-format on
  throw Failure(ONNXIFI_STATUS_UNSUPPORTED_DATATYPE,
                absl::StrCat("it does not take ", Info(dtype).name));
}

void CheckConverts(std::string_view model) {
  try {
    const std::shared_ptr<ov::Model> converted = Read(Parse(model));
    for (const std::shared_ptr<ov::Node>& node : converted->get_ops()) {
      for (const ov::Output<ov::Node>& output : node->outputs()) {
        if (output.get_partial_shape().rank().is_dynamic())
          throw Failure(ONNXIFI_STATUS_UNSUPPORTED_SHAPE, "OpenVINO cannot tell a result's rank");
      }
    }
  } catch (const ov::Exception& error) {
    Refuse(error);
  }
}

std::string WithoutClaims(std::string_view model) { return Parse(model).SerializeAsString(); }

Compiled Compile(std::string_view model, std::span<const TensorView> weights) {
  onnx::ModelProto proto = Parse(model);
  const bool is_bf16 = !PrecisionsOf(proto).empty();
  PutSmallWeightsInside(weights, *proto.mutable_graph());
  try {
    const std::shared_ptr<ov::Model> converted = Read(proto);
    MakeConstants(weights, is_bf16 ? ExactWeights(model) : std::set<std::string>(), *converted);
    InnerChecks checks = InnerChecks::AddTo(*converted);
    return {Core().compile_model(converted, kDevice,
                                 PropertiesFor(is_bf16 ? ov::element::bf16 : ov::element::f32)),
            std::move(checks)};
  } catch (const ov::Exception& error) {
    Refuse(error);
  }
}

}  // namespace kerf::openvino
