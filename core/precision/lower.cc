#include "core/precision/lower.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/fuse/lookups.h"
#include "core/onnx/import.h"
#include "core/onnx/model.h"
#include "core/onnx/scopes.h"
#include "core/precision/operands.h"
#include "core/precision/quantize.h"
#include "core/precision/tuning.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

using onnx::NodeProto;
using Names = std::vector<std::string>;

constexpr const char* kContribDomain = "com.microsoft";
// MatMulNBits then quantizes each row's activations by block, and sums in integers.
constexpr int64_t kInt8Activations = 4;

bool IsFinite(std::string_view elements) {
  for (size_t at = 0; at < elements.size(); at += sizeof(float)) {
    float number = 0;
    std::memcpy(&number, &elements[at], sizeof(float));
    if (!std::isfinite(number)) return false;
  }
  return true;
}

void Import(const std::string& domain, onnx::ModelProto& model) {
  if (std::ranges::count(model.opset_import(), domain, &onnx::OperatorSetIdProto::domain) > 0)
    return;
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain(domain);
  opset.set_version(1);
}

// The weights that have been replaced, and the ops that only passed them on.
void RemoveUnread(const WeightPrecisions& weights, onnx::GraphProto& graph) {
  using google::protobuf::erase_if;
  absl::flat_hash_set<std::string> read;
  for (const onnx::ValueInfoProto& output : graph.output()) read.insert(output.name());
  absl::flat_hash_set<std::string> gone;
  for (NodeProto& node : std::views::reverse(*graph.mutable_node())) {
    const std::string& op = node.op_type();
    if (node.domain().empty() && (op == "Constant" || op == "Identity" || op == "Transpose") &&
        node.output_size() == 1 && !read.contains(node.output(0))) {
      gone.insert(node.output(0));
      node.clear_op_type();
      continue;
    }
    read.insert(node.input().begin(), node.input().end());
    for (std::string& name : CapturedNames(node)) read.insert(std::move(name));
  }
  for (const auto& [name, precision] : weights) {
    if (!read.contains(name)) gone.insert(name);
  }
  erase_if(*graph.mutable_node(), [](const NodeProto& node) { return !node.has_op_type(); });
  const auto is_gone = [&](const auto& named) { return gone.contains(named.name()); };
  erase_if(*graph.mutable_input(), is_gone);
  erase_if(*graph.mutable_initializer(), is_gone);
  erase_if(*graph.mutable_value_info(), is_gone);
}

class Lowering {
 public:
  Lowering(onnx::ModelProto& model, const WeightPrecisions& precisions, const ReadWeight& read)
      : model_(model), precisions_(precisions), read_(read) {}

  absl::StatusOr<std::map<std::string, Tensor>> Run() && {
    KERF_ASSIGN_OR_RETURN(const OnnxImport import, ImportOnnx(model_, {}, analysis_));
    names_ = NamesIn(model_.graph());
    for (NodeId id = 0; id < graph_.node_count(); ++id)
      KERF_RETURN_IF_ERROR(LowerProduct(graph_.node(id), import.node_protos[id]));
    if (std::ranges::count(std::views::values(precisions_), Precision::kRows8) > 0)
      KERF_RETURN_IF_ERROR(LowerLookups());
    KERF_RETURN_IF_ERROR(SortNodes(*model_.mutable_graph()).status());
    RemoveUnread(precisions_, *model_.mutable_graph());
    return std::move(derived_);
  }

 private:
  Precision PrecisionOf(const std::string& weight) const {
    const auto found = precisions_.find(weight);
    return found == precisions_.end() ? Precision::kFloat32 : found->second;
  }

  absl::StatusOr<std::string_view> Read(const Value& weight) const {
    KERF_ASSIGN_OR_RETURN(const std::string_view elements, read_(weight.name));
    if (weight.type && weight.type->dtype == DType::kFloat32 && weight.type->dims.size() == 2 &&
        !elements.empty() && weight.type->MaxBytes() == std::ssize(elements))
      return elements;
    return Invalid("weight %s is not a matrix of float32", Quote(weight.name));
  }

  std::string AddWeight(const std::string& wanted_name, Tensor tensor) {
    std::string name = names_.Take(wanted_name);
    onnx::ValueInfoProto& input = *model_.mutable_graph()->add_input();
    input.set_name(name);
    WriteType({.dtype = tensor.dtype, .dims = tensor.type().dims}, *input.mutable_type());
    derived_[name] = std::move(tensor);
    return name;
  }

  static int BitsOf(Precision precision) { return precision == Precision::kBlock4 ? 4 : 8; }
  static int64_t BlockSizeOf(Precision precision) {
    return precision == Precision::kBlock4 ? 32 : 128;
  }
  static bool IsBlocked(Precision precision) {
    return precision == Precision::kBlock8 || precision == Precision::kBlock4;
  }

  // The levels and the scales. Empty if the matrix stays exact.
  absl::StatusOr<Names> Quantized(const WeightProduct& product, Precision precision) {
    const auto [known, is_new] =
        matrices_.try_emplace({product.matrix, product.transposed, product.alpha});
    if (!is_new) return known->second;
    const Value& weight = graph_.value(product.matrix);
    KERF_ASSIGN_OR_RETURN(const std::string_view elements, Read(weight));
    if (!IsFinite(elements)) return Names();
    const std::vector<int64_t> dims = graph_.type(product.matrix).Bounds();
    quantize::Matrix matrix{dims[0], dims[1], std::vector<float>(dims[0] * dims[1])};
    std::memcpy(matrix.elements.data(), elements.data(), elements.size());
    if (product.transposed != IsBlocked(precision)) matrix = matrix.Transposed();
    auto [levels, scales] =
        IsBlocked(precision) ? quantize::InBlocks(matrix, BitsOf(precision), BlockSizeOf(precision))
                             : quantize::ByColumn(matrix, precision == Precision::kInt8 ? 127 : 63);
    std::vector<float> factors = scales.Elements<float>();
    for (float& factor : factors) factor *= product.alpha;
    return known->second = {
               AddWeight(weight.name + "_levels", std::move(levels)),
               AddWeight(weight.name + "_scales", Tensor::Of(scales.dtype, scales.dims, factors))};
  }

  absl::Status LowerProduct(const Node& node, int index) {
    const std::optional<WeightProduct> product = WeightProduct::Of(graph_, node);
    if (!product) return absl::OkStatus();
    const Precision precision = PrecisionOf(graph_.value(product->matrix).name);
    if (!IsBlocked(precision) && !Info(precision).mixes_rows) return absl::OkStatus();
    KERF_ASSIGN_OR_RETURN(const Names operands, Quantized(*product, precision));
    if (operands.empty()) return absl::OkStatus();
    Import(kContribDomain, model_);
    NodeProto& op = *model_.mutable_graph()->mutable_node(index);
    op.set_domain(kContribDomain);
    op.set_op_type(IsBlocked(precision) ? "MatMulNBits" : "DynamicQuantizeMatMul");
    op.clear_attribute();
    op.clear_input();
    for (const std::string& name :
         {graph_.value(product->activations).name, operands[0], operands[1]})
      op.add_input(name);
    if (IsBlocked(precision)) {
      const std::vector<int64_t> dims = graph_.type(product->matrix).Bounds();
      const Attrs attrs = {{"K", dims[product->transposed ? 1 : 0]},
                           {"N", dims[product->transposed ? 0 : 1]},
                           {"accuracy_level", kInt8Activations},
                           {"bits", int64_t{BitsOf(precision)}},
                           {"block_size", BlockSizeOf(precision)}};
      for (const auto& [name, attr] : attrs) WriteAttr(name, attr, *op.add_attribute());
    }
    if (product->bias == kNoValue) return absl::OkStatus();
    NodeProto& sum = *model_.mutable_graph()->add_node();
    sum.set_op_type("Add");
    sum.add_output(op.output(0));
    op.set_output(0, names_.Take(op.output(0)));
    sum.add_input(op.output(0));
    sum.add_input(graph_.value(product->bias).name);
    return absl::OkStatus();
  }

  absl::Status LowerLookups() {
    FuseLookups(model_);
    names_ = NamesIn(model_.graph());
    std::map<std::string, std::string> quantized;
    for (const Value& table : graph_.values()) {
      if (PrecisionOf(table.name) != Precision::kRows8) continue;
      KERF_ASSIGN_OR_RETURN(const std::string_view elements, Read(table));
      if (!table.type || !IsFinite(elements)) continue;
      const std::vector<int64_t> dims = table.type->Bounds();
      quantized[table.name] =
          AddWeight(table.name + "_rows", quantize::ByRow(elements, dims[0], dims[1]));
    }
    for (NodeProto& node : *model_.mutable_graph()->mutable_node())
      UseQuantizedTables(quantized, node);
    return absl::OkStatus();
  }

  onnx::ModelProto& model_;
  const WeightPrecisions& precisions_;
  const ReadWeight& read_;
  Analysis analysis_;
  const Graph& graph_ = analysis_.graph;
  NamePool names_;
  std::map<std::tuple<ValueId, bool, float>, Names> matrices_;
  std::map<std::string, Tensor> derived_;
};

}  // namespace

WeightPrecisions PrecisionsOf(const onnx::ModelProto& model) {
  WeightPrecisions precisions;
  for (const onnx::StringStringEntryProto& entry : model.metadata_props()) {
    std::string_view name = entry.key();
    if (!absl::ConsumePrefix(&name, kWeightKeyPrefix)) continue;
    if (const auto precision = PrecisionNamed(entry.value())) precisions.emplace(name, *precision);
  }
  return precisions;
}

absl::StatusOr<std::map<std::string, Tensor>> LowerPrecisions(onnx::ModelProto& model,
                                                              const WeightPrecisions& precisions,
                                                              const ReadWeight& read) {
  if (precisions.empty()) return std::map<std::string, Tensor>();
  return Lowering(model, precisions, read).Run();
}

void NoteTuning(const std::string& description, onnx::ModelProto& model) {
  google::protobuf::erase_if(*model.mutable_metadata_props(),
                             [](const auto& entry) { return entry.key() == kTunedKey; });
  if (description.empty()) return;
  onnx::StringStringEntryProto& entry = *model.add_metadata_props();
  entry.set_key(kTunedKey);
  entry.set_value(description);
}

}  // namespace kerf
