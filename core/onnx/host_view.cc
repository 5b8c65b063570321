#include "core/onnx/host_view.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "core/onnx/ops/placement.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"

namespace kerf {
namespace {

// Later versions add only types, which a runtime takes or refuses one by one.
constexpr int64_t kNewestIrVersion = 10;

bool IsHostsAlone(const onnx::NodeProto& node) {
  // An EPContext's attributes can name a file.
  if (!onnx_ops::IsKnownDomain(node.domain() == "ai.onnx" ? "" : node.domain()) ||
      node.op_type() == "EPContext")
    return true;
  return std::ranges::any_of(SubgraphsOf(node), [](const onnx::GraphProto* graph) {
    return std::ranges::any_of(graph->node(), IsHostsAlone);
  });
}

// Writes what a backend can open of a model whose nodes are in order.
class Standalone {
 public:
  Standalone(const onnx::GraphProto& source, onnx::GraphProto& out) : source_(source), out_(out) {
    for (const auto* infos : {&source.value_info(), &source.output()}) {
      for (const onnx::ValueInfoProto& info : *infos) declared_[info.name()] = &info;
    }
  }

  void Write(std::span<const std::string> values) && {
    out_.set_name("host");
    for (const onnx::ValueInfoProto& input : source_.input()) AddInput(input);
    for (const onnx::TensorProto& tensor : source_.initializer()) {
      if (!AddInputIfMarked(tensor.name(), tensor)) *out_.add_initializer() = tensor;
      defined_.insert(tensor.name());
    }
    *out_.mutable_sparse_initializer() = source_.sparse_initializer();
    for (const auto& sparse : source_.sparse_initializer()) defined_.insert(sparse.values().name());
    for (const onnx::NodeProto& node : source_.node()) AddNode(node);
    for (const onnx::ValueInfoProto& output : source_.output()) AddOutput(output.name());
    for (const std::string& name : values) AddOutput(name);
    for (const onnx::ValueInfoProto& info : source_.value_info()) {
      if (computed_.contains(info.name())) *out_.add_value_info() = info;
    }
  }

 private:
  void AddInput(const onnx::ValueInfoProto& info) {
    if (defined_.insert(info.name()).second) *out_.add_input() = info;
  }

  bool AddInputIfMarked(const std::string& name, const onnx::TensorProto& tensor) {
    if (!DigestMark(tensor)) return false;
    onnx::ValueInfoProto info;
    info.set_name(name);
    onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
    type.set_elem_type(tensor.data_type());
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (const int64_t dim : tensor.dims()) shape.add_dim()->set_dim_value(dim);
    AddInput(info);
    if (tensor.dims_size() == 4) filters_.insert(name);
    return true;
  }

  // A host corrects a false declaration only if it changes the graph, which it does for a 2-D Conv
  // with a constant filter. This has it make a change that does not need the filter's elements.
  void InviteRewrite(std::string& filter) {
    if (!names_) names_ = NamesIn(source_);
    onnx::NodeProto& identity = *out_.add_node();
    identity.set_op_type("Identity");
    identity.add_input(filter);
    identity.add_output(filter = names_->Take(filter));
  }

  void AddNode(const onnx::NodeProto& node) {
    if (IsConstantOp(node) && AddInputIfMarked(node.output(0), node.attribute(0).t())) return;
    const auto is_defined = [this](const std::string& name) {
      return name.empty() || defined_.contains(name);
    };
    if (!IsHostsAlone(node) && std::ranges::all_of(node.input(), is_defined) &&
        std::ranges::all_of(CapturedNames(node), is_defined)) {
      *out_.add_node() = node;
      if (node.op_type() == "Conv" && node.input_size() > 1 && filters_.erase(node.input(1)) > 0)
        InviteRewrite(*out_.mutable_node(out_.node_size() - 1)->mutable_input(1));
      defined_.insert(node.output().begin(), node.output().end());
      computed_.insert(node.output().begin(), node.output().end());
      return;
    }
    for (const std::string& name : node.output()) {
      const auto info = declared_.find(name);
      if (info != declared_.end() && info->second->has_type()) AddInput(*info->second);
    }
  }

  void AddOutput(const std::string& name) {
    if (!computed_.contains(name) || !returned_.insert(name).second) return;
    const auto info = declared_.find(name);
    if (info == declared_.end()) {
      out_.add_output()->set_name(name);
    } else {
      *out_.add_output() = *info->second;
    }
  }

  const onnx::GraphProto& source_;
  onnx::GraphProto& out_;
  absl::flat_hash_map<std::string, const onnx::ValueInfoProto*> declared_;
  absl::flat_hash_set<std::string> defined_;
  absl::flat_hash_set<std::string> filters_;
  std::optional<NamePool> names_;
  absl::flat_hash_set<std::string> computed_;
  absl::flat_hash_set<std::string> returned_;
};

}  // namespace

absl::StatusOr<BelievedShapes> OpenAsHost(const onnx::ModelProto& model,
                                          const std::map<std::string, int64_t>& opsets,
                                          std::span<const std::string> values,
                                          const Backend& backend) {
  onnx::ModelProto standalone;
  standalone.set_ir_version(std::min(model.ir_version(), kNewestIrVersion));
  for (const auto& [domain, version] : opsets) {
    if (!onnx_ops::IsKnownDomain(domain)) continue;
    onnx::OperatorSetIdProto& opset = *standalone.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  Standalone(model.graph(), *standalone.mutable_graph()).Write(values);
  const auto& outputs = standalone.graph().output();
  BelievedShapes shapes;
  if (outputs.empty()) return shapes;
  KERF_ASSIGN_OR_RETURN(const std::string answer,
                        backend.InferTypes(standalone.SerializeAsString()));
  onnx::GraphProto typed;
  if (!typed.ParseFromString(answer) || typed.output_size() != outputs.size())
    return absl::InternalError("a backend's types are malformed");
  for (int i = 0; i < outputs.size(); ++i) {
    const onnx::TypeProto& type = typed.output(i).type();
    if (!type.has_tensor_type()) continue;
    auto& shape = shapes[outputs[i].name()];
    if (type.tensor_type().has_shape()) shape = type.tensor_type().shape();
  }
  return shapes;
}

}  // namespace kerf
