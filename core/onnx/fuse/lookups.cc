#include "core/onnx/fuse/lookups.h"

#include <algorithm>
#include <array>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/text.h"
#include "core/model.h"
#include "core/onnx/fuse/facts.h"
#include "core/onnx/fuse/find.h"
#include "core/onnx/import.h"
#include "core/onnx/model.h"
#include "core/onnx/ops/infer.h"
#include "core/onnx/scopes.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

using fuse::Match;
using onnx::NodeProto;

// Spares most models the import.
bool MayHaveLookups(const onnx::ModelProto& model) {
  absl::flat_hash_set<std::string_view> ops;
  for (const NodeProto& node : model.graph().node()) ops.insert(node.op_type());
  for (const onnx::FunctionProto& function : model.functions()) {
    for (const NodeProto& node : function.node()) ops.insert(node.op_type());
  }
  constexpr std::array kPoolingOps = {"ReduceMax", "ReduceMean", "ReduceSum", "ScatterElements"};
  return ops.contains("Loop") ||
         (ops.contains("Gather") &&
          std::ranges::any_of(kPoolingOps, [&](const char* op) { return ops.contains(op); }));
}

// Appends the nodes for groups of lookups, in no order.
class OpWriter {
 public:
  OpWriter(const Graph& graph, onnx::GraphProto& proto)
      : graph_(graph), proto_(proto), names_(NamesIn(proto)) {
    for (const auto* infos : {&proto.value_info(), &proto.output()}) {
      for (const onnx::ValueInfoProto& info : *infos) declared_.insert(info.name());
    }
    for (const NodeProto& node : proto.node()) node_names_.Reserve(node.name());
  }

  void Write(const std::vector<Match>& group) {
    NodeProto& op = *proto_.add_node();
    op.set_domain(lookup_op::kDomain);
    op.set_op_type(lookup_op::kType);
    op.set_name(node_names_.Take("lookups"));
    std::map<std::string, std::vector<int64_t>> fields;
    for (const Match& match : group) {
      lookup_op::Form(match.form).ForEachField([&](const char* name, auto field) {
        fields[name].push_back(static_cast<int64_t>(field));
      });
      WriteAttr(absl::StrCat(lookup_op::kLabelPrefix, op.output_size()), LabelOf(match),
                *op.add_attribute());
      for (const ValueId id : match.operands())
        op.add_input(id == match.weights ? AsFloat32(id) : graph_.value(id).name);
      op.add_output(OutputFor(match));
    }
    for (const auto& [name, numbers] : fields) WriteAttr(name, numbers, *op.add_attribute());
  }

 private:
  // In ONNX Runtime's words, so that OpNames finds the name.
  std::string LabelOf(const Match& match) const {
    const Value& result = graph_.value(match.result);
    const std::string& op = graph_.node(result.producer).name;
    return absl::StrCat("lookup Name:'",
                        Printable((op.empty() ? result.name : op).substr(0, kMaxIdBytes)), "'");
  }

  std::string AsFloat32(ValueId id) {
    const std::string& name = graph_.value(id).name;
    if (graph_.type(id).dtype == DType::kFloat32) return name;
    std::string wide = names_.Take(name);
    Cast(name, DType::kFloat32, wide);
    return wide;
  }

  std::string OutputFor(const Match& match) {
    std::string name = graph_.value(match.result).name;
    if (match.dtype != DType::kFloat32) {
      const std::string narrow = std::exchange(name, names_.Take(name));
      Cast(name, match.dtype, narrow);
    }
    if (declared_.contains(name)) return name;
    // ONNX Runtime infers no shape for the op, and fuses those after it only if it knows a rank.
    const bool by_axis = match.form.bags == lookup_op::Bags::kLastAxis;
    Shape dims(by_axis ? graph_.type(match.indices).dims.size() - 1 : 1, Dim::Unknown());
    if (match.form.keeps_axis) dims.emplace_back(1);
    const Dim& columns = fuse::ProvenType(graph_, match.table)->dims[1];
    dims.push_back(columns.is_constant() ? WidthOf(match.form.storage, columns.bound())
                                         : Dim::Unknown());
    onnx::ValueInfoProto& info = *proto_.add_value_info();
    info.set_name(name);
    WriteType({.dtype = DType::kFloat32, .dims = dims}, *info.mutable_type());
    return name;
  }

  void Cast(const std::string& from, DType dtype, const std::string& to) {
    NodeProto& cast = *proto_.add_node();
    cast.set_op_type("Cast");
    cast.add_input(from);
    cast.add_output(to);
    WriteAttr("to", static_cast<int64_t>(dtype), *cast.add_attribute());
  }

  const Graph& graph_;
  onnx::GraphProto& proto_;
  NamePool names_;
  NamePool node_names_;
  absl::flat_hash_set<std::string> declared_;
};

// `node_protos` has each node's index in `proto`.
void RemoveReplaced(const std::vector<bool>& replaced, std::span<const int> node_protos,
                    onnx::GraphProto& proto) {
  for (size_t id = 0; id < replaced.size(); ++id) {
    if (replaced[id]) proto.mutable_node(node_protos[id])->clear_op_type();
  }
  google::protobuf::erase_if(*proto.mutable_node(),
                             [](const NodeProto& node) { return !node.has_op_type(); });
}

void ImportKernels(onnx::ModelProto& model) {
  if (std::ranges::count(model.opset_import(), lookup_op::kDomain,
                         &onnx::OperatorSetIdProto::domain) > 0)
    return;
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain(lookup_op::kDomain);
  opset.set_version(lookup_op::kVersion);
}

}  // namespace

std::string FusedLookup::Describe() const {
  constexpr std::array kPoolings = {"sum", "mean", "maximum"};
  const bool pads =
      form.padding != lookup_op::kNoPadding || form.negative_padding != lookup_op::kNoPadding;
  return absl::StrCat(form.weighted ? "weighted " : "", kPoolings[static_cast<int>(form.pooling)],
                      form.storage == lookup_op::Storage::kPlain
                          ? ""
                          : absl::StrCat(" of ", BitsOf(form.storage), "-bit rows"),
                      pads ? " without padding" : "");
}

std::vector<FusedLookup> FuseLookups(onnx::ModelProto& model) {
  if (!MayHaveLookups(model)) return {};
  onnx::ModelProto fused = model;
  Analysis analysis;
  const Graph& graph = analysis.graph;
  const absl::StatusOr<OnnxImport> import = ImportOnnx(fused, {}, analysis);
  if (!import.ok() || !onnx_ops::InferShapes(analysis.graph, import->declared, {}).ok()) return {};
  const fuse::Fusions fusions = fuse::FindLookups(graph);
  if (fusions.groups.empty()) return {};

  OpWriter writer(graph, *fused.mutable_graph());
  RemoveReplaced(fusions.replaced, import->node_protos, *fused.mutable_graph());
  std::vector<FusedLookup> found;
  const auto name = [&](ValueId id) { return id == kNoValue ? "" : graph.value(id).name; };
  for (const std::vector<Match>& group : fusions.groups) {
    writer.Write(group);
    for (const Match& match : group) {
      found.push_back({match.form, name(match.result), name(match.table), name(match.indices),
                       name(match.bags)});
    }
  }
  ImportKernels(fused);
  if (!SortNodes(*fused.mutable_graph()).ok()) return {};
  model = std::move(fused);
  return found;
}

void UseQuantizedTables(const std::map<std::string, std::string>& quantized, NodeProto& node) {
  if (node.domain() != lookup_op::kDomain) return;
  std::map<std::string_view, onnx::AttributeProto*> lists;
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.ints_size() == node.output_size()) lists[attribute.name()] = &attribute;
  }
  for (int lookup = 0, input = 0; lookup < node.output_size(); ++lookup) {
    lookup_op::Form form;
    form.ForEachField([&]<typename Field>(const char* name, Field& field) {
      field = static_cast<Field>(lists.at(name)->ints(lookup));
    });
    const auto table =
        input < node.input_size() ? quantized.find(node.input(input)) : quantized.end();
    if (table != quantized.end() && form.storage == lookup_op::Storage::kPlain) {
      node.set_input(input, table->second);
      lists.at("storage")->set_ints(lookup, static_cast<int64_t>(lookup_op::Storage::kFused8));
    }
    input += form.input_count();
  }
}

std::vector<FusedLookup> LookupsIn(const Graph& lowered) {
  if (!lowered.is_onnx()) {
    const absl::StatusOr<Graph> onnx = LowerModelToOnnx(lowered);
    return onnx.ok() ? LookupsIn(*onnx) : std::vector<FusedLookup>();
  }
  onnx::ModelProto model;
  return model.ParseFromString(WriteOnnx(lowered)) ? FuseLookups(model)
                                                   : std::vector<FusedLookup>();
}

}  // namespace kerf
