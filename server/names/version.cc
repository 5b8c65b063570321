#include "server/names/version.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "core/precision/tuning.h"

namespace kerf {
namespace {

std::string VersionId(std::string_view fingerprint, const ParsedPayload& source) {
  return Digest::Of(absl::StrCat(fingerprint, source.tensor_names.hex())).Short();
}

}  // namespace

absl::StatusOr<GraphName> GraphName::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  GraphName name{std::string(text.substr(0, colon))};
  if (colon == std::string_view::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &name.position)) {
    return Error(absl::StatusCode::kNotFound,
                 "model name %s is not <model_id>:<position>; 'kerf graphs' lists the names",
                 Quote(text));
  }
  return name;
}

std::string GraphName::ToString() const { return absl::StrCat(model_id, ":", position); }

ParsedPayload::ParsedPayload(std::string bytes, const Payload& payload)
    : bytes(std::move(bytes)),
      name{payload.model_id, payload.position},
      backend(payload.backend),
      ops(payload.ops),
      from_onnx(payload.from_onnx),
      held(payload.held),
      signature(payload.signature()),
      hasher(payload.graph),
      tensor_names(NamesDigest(payload.graph)),
      weight_bytes(WeightBytes(payload.graph)),
      node_count(payload.graph.node_count()),
      op_names(payload.graph),
      recipe(
          JoinRecipe::Parse(payload.batching, signature.inputs.size(), signature.outputs.size())),
      precisions(LowerPrecisionsIn(payload.graph)) {}

WeightedGraph::WeightedGraph(std::shared_ptr<const ParsedPayload> source,
                             std::vector<Digest> weights)
    : source(std::move(source)),
      weights(std::move(weights)),
      id(this->source->hasher.GraphId(this->weights)) {}

Executable::Executable(WeightedGraph graph, const BackendInfo& backend)
    : graph(std::move(graph)),
      backend(backend),
      fingerprint(this->graph.source->hasher.Fingerprint(this->graph.weights, backend.name,
                                                         backend.version, backend.fixed_shapes)) {}

Version::Version(Executable executable, std::string_view recorded)
    : executable(std::move(executable)),
      current_id(VersionId(fingerprint().hex(), source())),
      id(recorded.empty() ? current_id : VersionId(recorded, source())) {}

}  // namespace kerf
