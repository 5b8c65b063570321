#include "core/onnx/source.h"

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/signature.h"
#include "core/onnx/declarations.h"
#include "core/onnx/export.h"
#include "core/onnx/graph_reader.h"
#include "core/onnx/held_attributes.h"
#include "core/onnx/host_view.h"
#include "core/onnx/import.h"
#include "core/onnx/ops/infer.h"
#include "core/onnx/ops/ties.h"
#include "core/onnx/opsets.h"
#include "core/onnx/scopes.h"
#include "core/onnx/unsigned_edges.h"
#include "core/precision/lower.h"
#include "core/precision/tuning.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

void WarnOfUnbounded(const Plan& plan, Analysis& analysis) {
  std::vector<ValueId> all;
  for (const Partition& partition : plan.partitions) {
    const std::vector<ValueId> unbounded = UnboundedIn(analysis.graph, partition);
    all.insert(all.end(), unbounded.begin(), unbounded.end());
  }
  if (all.empty()) return;
  analysis.warnings.push_back(absl::StrFormat(
      "the backend takes %s with no bound, such as %s, so a run's memory has none either",
      Count(std::ssize(all), "tensor"), Quote(analysis.graph.value(all[0]).name)));
}

class OnnxSource final : public Source {
 public:
  OnnxSource(onnx::ModelProto model, const TransformOptions& options)
      : model_(std::move(model)), options_(options) {}

  absl::Status Import(Analysis& analysis) override {
    KERF_ASSIGN_OR_RETURN(import_, ImportOnnx(model_, options_, analysis));
    return absl::OkStatus();
  }

  absl::Status InferShapes(std::span<const Backend* const> backends, Analysis& analysis) override {
    backends_ = backends;
    Graph& graph = analysis.graph;
    const onnx_ops::InferenceOptions options{graph.opsets(), options_.dry_run};
    KERF_RETURN_IF_ERROR(LowerOpsets(graph, backends));
    KERF_ASSIGN_OR_RETURN(analysis.gaps,
                          onnx_ops::InferShapes(graph, import_.declared, backends, options));
    analysis.groups = MakeGroups(graph, onnx_ops::FindTies(graph));
    return absl::OkStatus();
  }

  std::string model_id() const override {
    for (const onnx::StringStringEntryProto& entry : model_.metadata_props()) {
      if (entry.key() == "model_id") return entry.value();
    }
    return "";
  }

  void HashWhatGraphLacks(const Graph& graph, Hasher& hasher) const override {
    absl::flat_hash_map<std::string_view, const Value*> inputs;
    for (const ValueId id : graph.inputs()) inputs[graph.value(id).name] = &graph.value(id);
    // The graph has the shapes of numbers only, and the contents of weights only.
    for (const onnx::ValueInfoProto& input : model_.graph().input()) {
      const auto found = inputs.find(input.name());
      if (found != inputs.end() && !found->second->type)
        hasher.Field(input.type().SerializeAsString());
    }
    for (const onnx::TensorProto& initializer : model_.graph().initializer()) {
      if (inputs.contains(initializer.name())) hasher.Field(initializer.SerializeAsString());
    }
  }

  absl::Status CheckCrossesEdge(const Value& value, Direction /*direction*/) const override {
    return CheckCrossesOnnxEdge(value);
  }

  bool AdaptToEdges(const Plan& plan, Analysis& analysis) override {
    const std::vector<NodeId> pairs = SplitPairs(plan, analysis.graph);
    if (pairs.empty()) return false;
    unadapted_ = model_;
    MakePairsUnsigned(pairs, analysis.graph, import_.node_protos, *model_.mutable_graph());
    return true;
  }

  void FinishPartitions(Plan& plan, Analysis& analysis) override {
    std::vector<std::string> showing;
    for (const Partition& partition : plan.partitions)
      std::ranges::move(ShapesThatShow(analysis.graph, partition), std::back_inserter(showing));
    if (!showing.empty()) {
      const BelievedShapes believed = OpenSource(model_, analysis.graph, showing).believed;
      for (Partition& partition : plan.partitions)
        DeclareInputs(analysis.graph, believed, partition);
    }
    if (!names_) names_ = NamesIn(model_.graph());
    for (Partition& partition : plan.partitions) {
      const BackendTraits& traits = backends_[partition.backend]->traits();
      if (traits.returns_shapes && !traits.fixed_shapes)
        PassOnClaims(analysis.graph, import_.claims, partition);
      Graph& graph = partition.lowered.graph;
      partition.held_attributes = HoldAttributes(graph, *names_);
      if (partition.held_attributes.empty()) continue;
      for (const auto& [name, bytes] : partition.held_attributes)
        analysis.digests.Add(name, Digest::Of(bytes));
      partition.structure = StructureOf(graph).hex();
      partition.estimate.weight_bytes = WeightBytes(graph);
    }
  }

  absl::StatusOr<std::string> Export(const Plan& plan, Analysis& analysis) override {
    for (const Partition& partition : plan.partitions) {
      if (!analysis.digests.Of(partition.lowered.graph))
        return Invalid("the model's weights are marked without their digests");
    }
    WarnOfUnbounded(plan, analysis);
    const Graph& graph = analysis.graph;
    const Opened source = plan.partitions.empty() ? Opened() : OpenSourceForEdges(graph, plan);
    MakeThin(model_, graph, import_.node_protos, plan);
    if (!plan.partitions.empty()) DeclareShapes(graph, source.believed, *model_.mutable_graph());
    if (!options_.tunings.empty()) NoteTuning(DescribeTunings(options_.tunings), model_);
    if (source.host != nullptr) KERF_RETURN_IF_ERROR(CheckOpens(graph, *source.host));
    return model_.SerializeAsString();
  }

 private:
  // The first backend that opens the source stands for the host. Without one, nothing is believed.
  struct Opened {
    const Backend* host = nullptr;
    BelievedShapes believed;
  };

  Opened OpenSource(const onnx::ModelProto& model, const Graph& graph,
                    std::span<const std::string> values) const {
    for (const Backend* backend : backends_) {
      absl::StatusOr<BelievedShapes> believed = OpenAsHost(model, graph.opsets(), values, *backend);
      if (believed.ok()) return {backend, *std::move(believed)};
    }
    return {};
  }

  // It asks about the outputs alone first, since more of those change what an optimizer does.
  Opened OpenSourceForEdges(const Graph& graph, const Plan& plan) const {
    Opened source = OpenSource(unadapted_ ? *unadapted_ : model_, graph, {});
    std::vector<std::string> edges;
    for (const Partition& partition : plan.partitions) {
      for (const ValueId id : partition.lowered.outputs) {
        if (!source.believed.contains(graph.value(id).name)) edges.push_back(graph.value(id).name);
      }
    }
    if (source.host != nullptr && !edges.empty())
      source.believed.merge(OpenSource(model_, graph, edges).believed);
    return source;
  }

  absl::Status CheckOpens(const Graph& graph, const Backend& host) const {
    absl::Status opened = OpenAsHost(model_, graph.opsets(), {}, host).status();
    if (!absl::IsUnimplemented(opened)) return opened;
    return Error(absl::StatusCode::kFailedPrecondition,
                 "the thin model would not open, though its source does: %s; keep the ops before "
                 "that one on the host too, with --block",
                 opened.message());
  }

  onnx::ModelProto model_;
  // The source, if its edges have changed `model_`. A host infers the outputs anew only when it
  // makes that change itself.
  std::optional<onnx::ModelProto> unadapted_;
  const TransformOptions& options_;
  OnnxImport import_;
  // For the weights that stand for attributes, in all plans.
  std::optional<NamePool> names_;
  std::span<const Backend* const> backends_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenOnnxSource(std::string_view model,
                                                       const TransformOptions& options) {
  if (!options.spec.weights.empty() || !options.devices.empty() || options.adjust_batch_ops ||
      options.keep_edge_ops || options.netdef_payloads) {
    return Invalid(
        "a spec's weights and devices, --adjust-batch ops, --keep-edge-ops and --netdef-payloads "
        "are for Caffe2 nets, and this is an ONNX model");
  }
  onnx::ModelProto parsed;
  KERF_RETURN_IF_ERROR(ParseOnnx(model, parsed));
  return std::make_unique<OnnxSource>(std::move(parsed), options);
}

}  // namespace kerf
