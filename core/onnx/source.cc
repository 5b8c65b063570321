#include "core/onnx/source.h"

#include "base/status.h"
#include "base/text.h"
#include "core/onnx/export.h"
#include "core/onnx/graph_reader.h"
#include "core/onnx/import.h"
#include "core/onnx/ops/infer.h"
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
    KERF_ASSIGN_OR_RETURN(analysis.gaps,
                          onnx_ops::InferShapes(analysis.graph, import_.declared, backends));
    return absl::OkStatus();
  }

  std::string model_id() const override {
    for (const onnx::StringStringEntryProto& entry : model_.metadata_props()) {
      if (entry.key() == "model_id") return entry.value();
    }
    return "";
  }

  absl::Status CheckCrossesEdge(const Value& value, Direction /*direction*/) const override {
    return CheckCrossesOnnxEdge(value);
  }

  absl::StatusOr<std::string> Export(const Plan& plan, Analysis& analysis) override {
    for (const Partition& partition : plan.partitions) {
      if (!analysis.digests.Of(partition.lowered.graph))
        return Invalid("the model's weights are marked without their digests");
    }
    WarnOfUnbounded(plan, analysis);
    MakeThin(model_, analysis.graph, import_.node_protos, plan);
    return model_.SerializeAsString();
  }

 private:
  onnx::ModelProto model_;
  const TransformOptions& options_;
  OnnxImport import_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Source>> OpenOnnxSource(std::string_view model,
                                                       const TransformOptions& options) {
  if (!options.spec.weights.empty() || !options.devices.empty() || options.adjust_batch_ops ||
      options.keep_edge_ops) {
    return Invalid(
        "a spec's weights and devices, --adjust-batch ops and --keep-edge-ops are for Caffe2 nets, "
        "and this is an ONNX model");
  }
  onnx::ModelProto parsed;
  KERF_RETURN_IF_ERROR(ParseOnnx(model, parsed));
  return std::make_unique<OnnxSource>(std::move(parsed), options);
}

}  // namespace kerf
