#include "core/caffe2/source.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "core/caffe2/edge_ops.h"
#include "core/caffe2/export.h"
#include "core/caffe2/import.h"
#include "core/caffe2/infer_shapes.h"
#include "core/caffe2/netdef_io.h"
#include "core/caffe2/onnxifi_op.h"
#include "core/caffe2/ops/op_def.h"
#include "core/caffe2/ops/packed.h"
#include "core/passes/check_limits.h"
#include "core/precision/tuning.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

std::vector<std::string> WarningsAbout(const Graph& graph, const TransformOptions& options) {
  std::vector<std::string> warnings;
  if (options.spec.max_batch_size > 1 && !graph.Symbols().contains(kBatchSymbol)) {
    warnings.push_back(absl::StrCat(
        "no input has the maximum batch size, ", options.spec.max_batch_size,
        ", as its first dimension, so the batch cannot vary; give inputs at their largest size"));
  }
  std::set<ValueId> unshaped;
  for (const Node& node : graph.nodes()) {
    if (caffe2_ops::FindOp(node) == nullptr) continue;
    for (const ValueId id : node.inputs) {
      const Value& value = graph.value(id);
      if (value.type || value.role != Value::Role::kInput || !unshaped.insert(id).second) continue;
      warnings.push_back(absl::StrCat(
          Describe(node), " reads ", Quote(value.name),
          ", which has no shape, so what follows it stays on the host; list the blob in the spec"));
    }
  }
  return warnings;
}

// Devices live on edge ops, so those are added, given the devices, and removed again.
absl::Status ApplyDevices(NetDef& net, const Graph& graph, Devices devices, bool keep_edge_ops) {
  if (devices.empty() && !keep_edge_ops) return absl::OkStatus();
  AddEdgeOps(net, graph);
  KERF_RETURN_IF_ERROR(AssignDevices(net, devices));
  if (!keep_edge_ops) RemoveEdgeOps(net, devices);
  return absl::OkStatus();
}

class NetDefSource final : public Source {
 public:
  explicit NetDefSource(const TransformOptions& options)
      : options_(options), devices_(options.devices) {}

  absl::Status Parse(std::string_view bytes) {
    KERF_RETURN_IF_ERROR(ParseNetDef(bytes, Encoding::kBinary, *net_));
    RemoveEdgeOps(*net_, devices_);
    return absl::OkStatus();
  }

  absl::Status Import(Analysis& analysis) override {
    if (net_->op().empty()) return Invalid("the net has no ops; check that it is the predict net");
    KERF_RETURN_IF_ERROR(CheckOpCount(net_->op_size(), options_.limits));
    for (const OperatorDef& op : net_->op()) {
      analysis.source_ops.push_back(op.type());
      analysis.source_names.push_back(op.name());
    }
    analysis.digests = WeightDigests(options_.spec.weights);
    KERF_ASSIGN_OR_RETURN(analysis.graph, ImportNet(*net_, options_.spec));
    return PinOffCpuEdges(analysis.graph, devices_);
  }

  absl::Status InferShapes(std::span<const Backend* const> /*backends*/,
                           Analysis& analysis) override {
    KERF_ASSIGN_OR_RETURN(analysis.gaps,
                          kerf::InferShapes(analysis.graph, options_.spec, analysis.blocked));
    analysis.warnings = WarningsAbout(analysis.graph, options_);
    graph_ = &analysis.graph;
    collapses_ = FindCollapses(analysis.graph);
    return absl::OkStatus();
  }

  absl::Status VerifyShapes(const Graph& graph) const override { return kerf::VerifyShapes(graph); }

  std::string model_id() const override {
    for (const Argument& arg : net_->arg()) {
      if (arg.name() != "model_id") continue;
      if (arg.has_i()) return absl::StrCat(arg.i());
      if (!arg.s().empty()) return arg.s();
    }
    return "";
  }

  absl::Status CheckCrossesEdge(const Value& value, Direction direction) const override {
    const auto collapse = collapses_.find(static_cast<ValueId>(&value - graph_->values().data()));
    if (collapse != collapses_.end() && (direction == Direction::kIn || !collapse->second))
      return Unsupported("Caffe2's Reshape of an empty tensor gives it another shape");
    if (value.producer != kNoNode && caffe2_ops::IsPacking(graph_->node(value.producer).op))
      return Unsupported("in Caffe2 it is no tensor");
    return value.type ? caffe2::CheckCrossesEdge(*value.type, direction) : absl::OkStatus();
  }

  absl::StatusOr<std::string> Export(const Plan& plan, Analysis& analysis) override {
    const auto lacks_digests = [&](const Partition& p) {
      return !analysis.digests.Of(p.lowered.graph);
    };
    if (options_.weights_version.empty() && std::ranges::any_of(plan.partitions, lacks_digests)) {
      analysis.warnings.emplace_back(
          "only the weights' metadata is known, so two weight sets for this net cannot be live in "
          "one Caffe2 process; tell them apart with --weights-version");
    }
    ExportNet(net_, analysis.graph, plan, options_, collapses_);
    KERF_RETURN_IF_ERROR(ApplyDevices(*net_, analysis.graph, devices_, options_.keep_edge_ops));
    if (!options_.tunings.empty()) {
      Argument& note = *net_->add_arg();
      note.set_name(kTunedKey);
      note.set_s(DescribeTunings(options_.tunings));
    }
    return SerializeNetDef(*net_, Encoding::kBinary);
  }

 private:
  ScopedMessage<NetDef> net_;  // Without its edge ops.
  const TransformOptions& options_;
  Devices devices_;               // Of the edge ops and of the request.
  const Graph* graph_ = nullptr;  // The analysis's.
  Collapses collapses_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenSource(std::string_view net,
                                                   const TransformOptions& options) {
  if (!options.spec.dims.named.empty() || options.freeze_initializers) {
    return Invalid("--dim and --freeze-initializers are for ONNX models, and this is a Caffe2 net");
  }
  auto source = std::make_unique<NetDefSource>(options);
  KERF_RETURN_IF_ERROR(source->Parse(net));
  return source;
}

}  // namespace kerf::caffe2
