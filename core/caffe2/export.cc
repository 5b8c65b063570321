#include "core/caffe2/export.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/caffe2/adjust_batch.h"
#include "core/caffe2/arguments.h"
#include "core/caffe2/init_net.h"
#include "core/caffe2/net_writer.h"
#include "core/caffe2/onnxifi_op.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

void SetPosition(OperatorDef& op, int position) {
  auto& args = *op.mutable_arg();
  const auto found = std::ranges::find(args, "net_pos", &Argument::name);
  if (found == args.end()) {
    AddArgument(op, "net_pos", int64_t{position});
  } else if (found->has_i()) {  // A string is the key of an Onnxifi op that was already there.
    found->set_i(position);
  }
}

// Follows which value each blob holds as the ops are written.
class Exporter {
 public:
  Exporter(NetDef& net, const Graph& graph, const Plan& plan, const TransformOptions& options,
           const Collapses& collapses)
      : graph_(graph),
        plan_(plan),
        options_(options),
        collapses_(collapses),
        net_(net),
        source_(*google::protobuf::Arena::Create<NetDef>(net.GetArena())),
        writer_(net_, graph),
        adjuster_(graph, writer_),
        blob_of_(graph.values().size()),
        reads_left_(graph.values().size()) {
    source_.mutable_op()->Swap(net_.mutable_op());
    value_in_.reserve(graph.values().size());
    for (const ValueId id : graph.inputs()) Store(id, graph.value(id).name);
    for (const ValueId id : graph.weights()) Store(id, graph.value(id).name);
    for (const Hint& hint : options.spec.inputs) hinted_.insert(hint.name);
    for (const ValueId id : graph.outputs()) ++reads_left_[id];
    for (const Step& step : plan.steps) {
      for (const ValueId id : step.partition ? plan.partitions[step.index].lowered.inputs
                                             : graph.node(step.index).inputs) {
        ++reads_left_[id];
      }
    }
  }

  void Export() && {
    for (const Step& step : plan_.steps) {
      if (step.partition) {
        AppendPartition(plan_.partitions[step.index]);
      } else {
        AppendHostOp(graph_.node(step.index));
      }
    }
    for (const ValueId id : graph_.outputs()) BringHome(id);
    if (options_.hold_weights) UndeclareUnusedWeights();
  }

 private:
  void AppendHostOp(const Node& node) {
    for (const ValueId id : node.inputs) BringHome(id);
    for (const ValueId id : node.inputs) --reads_left_[id];
    for (const ValueId id : node.outputs) Vacate(graph_.value(id).name);
    OperatorDef& op = *net_.add_op() = std::move(*source_.mutable_op(node.position));
    SetPosition(op, node.position);
    for (const ValueId id : node.outputs) Store(id, graph_.value(id).name);
  }

  void AppendPartition(const Partition& partition) {
    const Lowered& lowered = partition.lowered;
    // Nets that share a workspace must not share their scratch blobs.
    writer_.BeginGroup(partition.net_pos, source_.op(graph_.node(partition.nodes[0]).position));
    Wiring wiring;
    for (const ValueId id : lowered.inputs) wiring.inputs.push_back(BlobToPass(id));
    // The inputs still count as needed here, since Onnxifi cannot work in place.
    for (const ValueId id : lowered.outputs) wiring.outputs.push_back(Settle(id));
    if (options_.adjust_batch_ops) {
      const Wiring padded = adjuster_.Pad(lowered, wiring);
      AppendOnnxifiOp(partition, padded, writer_);
      adjuster_.Cut(lowered, padded, wiring);
    } else {
      AppendOnnxifiOp(partition, wiring, writer_);
    }
    for (const ValueId id : lowered.outputs) AppendCollapse(id);
    for (const ValueId id : lowered.inputs) --reads_left_[id];
    for (const ValueId id : partition.constants) AppendFill(id);
  }

  // Lookups take int32 or int64, and only a hint says which a list is. Without one kerf has assumed
  // int64.
  std::string BlobToPass(ValueId id) {
    const Value& value = graph_.value(id);
    const TensorType& type = graph_.type(id);
    if (value.role != Value::Role::kInput || hinted_.contains(value.name) ||
        type.dtype != DType::kInt64 || type.dims.size() != 1 ||
        type.dims[0].kind() != DimKind::kSeq)
      return blob_of_[id];
    std::string wide = writer_.Scratch(value.name + "_int64");
    AddArgument(writer_.Append("Cast", {blob_of_[id]}, {wide}), "to", int64_t{TensorProto::INT64});
    return wide;
  }

  void AppendCollapse(ValueId id) {
    const auto collapse = collapses_.find(id);
    if (collapse == collapses_.end()) return;
    const std::optional<std::vector<int64_t>>& shape = collapse->second;
    if (!shape) return;
    const std::string& blob = blob_of_[id];
    AddArgument(writer_.Append("Reshape", {blob}, {blob, writer_.Scratch(blob + "_kept_shape")}),
                "shape", *shape);
  }

  void AppendFill(ValueId id) {
    const TensorType& type = graph_.type(id);
    OperatorDef& op =
        writer_.Append(type.dtype == DType::kInt32 ? "GivenTensorIntFill" : "GivenTensorInt64Fill",
                       {}, {Settle(id)});
    AddArgument(op, "shape", type.Bounds());
    AddArgument(op, "values",
                TensorType{.dims = graph_.value(id).elements.value_or(Shape())}.Bounds());
  }

  // Chooses the blob for a partition's result: its own, unless that is still in use.
  const std::string& Settle(ValueId id) {
    const std::string& name = graph_.value(id).name;
    Store(id, NeededIn(name) == kNoValue ? name : writer_.Scratch(name));
    return blob_of_[id];
  }

  void UndeclareUnusedWeights() {
    absl::flat_hash_set<std::string_view> unused;
    for (const ValueId id : graph_.weights()) unused.insert(graph_.value(id).name);
    for (const std::string& name : BlobsNeededBy(net_)) unused.erase(name);
    google::protobuf::erase_if(*net_.mutable_external_input(),
                               [&](std::string_view name) { return unused.contains(name); });
  }

  // The value in `blob`, if something has yet to read it.
  ValueId NeededIn(const std::string& blob) const {
    const auto found = value_in_.find(blob);
    return found != value_in_.end() && reads_left_[found->second] > 0 ? found->second : kNoValue;
  }

  // Lets `blob` be overwritten. The cut keeps host ops on one name in order, so a value that is
  // still needed was made or will be read by a partition. It is a plain tensor, then.
  void Vacate(const std::string& blob) {
    const ValueId id = NeededIn(blob);
    if (id != kNoValue) Copy(id, writer_.Scratch(blob));
  }

  // Puts a value under its own name, where host ops and the caller look for it.
  void BringHome(ValueId id) {
    const std::string& name = graph_.value(id).name;
    if (blob_of_[id] == name) return;
    Vacate(name);
    Copy(id, name);
  }

  void Copy(ValueId id, const std::string& blob) {
    writer_.Append("Copy", {blob_of_[id]}, {blob});
    value_in_.erase(blob_of_[id]);
    Store(id, blob);
  }

  void Store(ValueId id, const std::string& blob) {
    blob_of_[id] = blob;
    value_in_[blob] = id;
  }

  const Graph& graph_;
  const Plan& plan_;
  const TransformOptions& options_;
  const Collapses& collapses_;
  NetDef& net_;
  NetDef& source_;  // Has the ops that `net_` had.
  NetWriter writer_;
  BatchAdjuster adjuster_;
  std::vector<std::string> blob_of_;
  std::vector<int> reads_left_;
  absl::flat_hash_map<std::string, ValueId> value_in_;
  absl::flat_hash_set<std::string_view> hinted_;
};

}  // namespace

void ExportNet(ScopedMessage<NetDef>& net, const Graph& graph, const Plan& plan,
               const TransformOptions& options, const Collapses& collapses) {
  Exporter(*net, graph, plan, options, collapses).Export();
}

}  // namespace kerf::caffe2
