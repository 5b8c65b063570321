#include "core/caffe2/model.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "base/text.h"
#include "core/caffe2/arguments.h"
#include "core/caffe2/data_types.h"
#include "core/caffe2/ops/op_def.h"
#include "core/ir/text_form.h"
#include "core/ir/verify.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

constexpr std::string_view kSignature = "kerf_signature";

const Argument* SignatureOf(const NetDef& net) {
  const auto found = std::ranges::find(net.arg(), kSignature, &Argument::name);
  return found == net.arg().end() ? nullptr : &*found;
}

Argument& AddNetArgument(NetDef& net, std::string_view name) {
  Argument& arg = *net.add_arg();
  arg.set_name(name);
  return arg;
}

void WriteInputs(const Graph& graph, NetDef& net) {
  Graph signature;
  Argument& shapes = AddNetArgument(net, "input_shape_info");
  Argument& initializers = AddNetArgument(net, "initializers");
  for (const auto* ids : {&graph.inputs(), &graph.weights()}) {
    for (const ValueId id : *ids) {
      const Value& value = graph.value(id);
      const bool is_weight = value.role == Value::Role::kWeight;
      const ValueId twin = is_weight ? signature.AddWeight(value.name, value.type)
                                     : signature.AddInput(value.name, value.type);
      signature.value(twin).elements = value.elements;
      if (is_weight) initializers.add_strings(value.name);
      net.add_external_input(value.name);
      DescribeTensor(value.name, graph.type(id), *shapes.add_tensors());
    }
  }
  AddNetArgument(net, kSignature).set_s(PrintGraph(signature));
}

class Reader {
 public:
  explicit Reader(Graph signature) : graph_(std::move(signature)) {}

  absl::StatusOr<Graph> Read(const NetDef& net) && {
    if (!graph_.nodes().empty() || !graph_.outputs().empty() || !graph_.opsets().empty()) {
      return Invalid("the NetDef's signature is more than its inputs");
    }
    for (ValueId id = 0; id < std::ssize(graph_.values()); ++id) {
      if (!graph_.value(id).type) return Invalid("the NetDef's signature lacks a type");
      KERF_RETURN_IF_ERROR(Define(id));
    }
    for (const OperatorDef& op : net.op())
      KERF_RETURN_IF_ERROR(Within(Quote(op.type()), ReadOp(op)));
    for (const std::string& name : net.external_output()) {
      KERF_ASSIGN_OR_RETURN(const ValueId id, Find(name));
      graph_.AddOutput(id);
    }
    KERF_RETURN_IF_ERROR(Verify(graph_));
    return std::move(graph_);
  }

 private:
  absl::Status ReadOp(const OperatorDef& op) {
    Node parsed{.domain = std::string(kCaffe2Domain), .op = op.type()};
    const caffe2_ops::OpDef* def = caffe2_ops::FindOp(parsed);
    if (def == nullptr || !def->lower) return Unsupported("kerf has no lowering for this op type");
    KERF_RETURN_IF_ERROR(ImportArguments(op, parsed.attrs));
    for (const std::string& name : op.input()) {
      KERF_ASSIGN_OR_RETURN(parsed.inputs.emplace_back(), Find(name));
    }
    const Node& node = graph_.AddNode(std::move(parsed), {op.output().begin(), op.output().end()});
    for (const ValueId id : node.outputs) KERF_RETURN_IF_ERROR(Define(id));
    try {
      // The scope keeps new symbols apart from those of the signature.
      caffe2_ops::Assign(caffe2_ops::Infer(*def, caffe2_ops::Op(graph_, node, "p")), node, graph_);
    } catch (const caffe2_ops::OpError& error) {
      return absl::UnimplementedError(error.what());
    }
    return absl::OkStatus();
  }

  absl::Status Define(ValueId id) {
    const std::string& name = graph_.value(id).name;
    if (IsValidName(name) && values_.try_emplace(name, id).second) return absl::OkStatus();
    return Invalid("%s is not a new and valid name", Quote(name));
  }

  absl::StatusOr<ValueId> Find(const std::string& name) const {
    const auto found = values_.find(name);
    if (found != values_.end() && graph_.value(found->second).type) return found->second;
    return Invalid("%s holds no tensor where it is read", Quote(name));
  }

  Graph graph_;
  absl::flat_hash_map<std::string, ValueId> values_;
};

}  // namespace

std::string WriteModel(const Graph& graph) {
  NetDef net;
  net.set_name("partition");
  WriteInputs(graph, net);
  for (const Node& node : graph.nodes()) {
    OperatorDef& op = *net.add_op();
    op.set_type(node.op);
    for (const ValueId id : node.inputs) op.add_input(graph.value(id).name);
    for (const ValueId id : node.outputs) op.add_output(graph.value(id).name);
    for (const auto& [name, attr] : node.attrs) AddArgument(op, name, attr);
  }
  for (const ValueId id : graph.outputs()) net.add_external_output(graph.value(id).name);
  return net.SerializeAsString();
}

bool IsModel(std::string_view bytes) {
  NetDef net;
  return net.ParseFromString(bytes) && SignatureOf(net) != nullptr;
}

absl::StatusOr<Graph> ReadModel(std::string_view bytes) {
  NetDef net;
  const Argument* text = net.ParseFromString(bytes) ? SignatureOf(net) : nullptr;
  if (text == nullptr) return Invalid("not a NetDef that kerf wrote");
  KERF_ASSIGN_OR_RETURN(Graph signature, ParseGraph(text->s()));
  return Reader(std::move(signature)).Read(net);
}

}  // namespace kerf::caffe2
