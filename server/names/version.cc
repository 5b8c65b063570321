#include "server/names/version.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/precision/tuning.h"

namespace kerf {
namespace {

std::string VersionId(std::string_view fingerprint, const ParsedPayload& source) {
  return Digest::Of(absl::StrCat(fingerprint, source.tensor_names.hex())).Short();
}

}  // namespace

std::optional<GraphName> GraphName::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  int position = 0;
  if (colon == std::string_view::npos || !absl::SimpleAtoi(text.substr(colon + 1), &position) ||
      position < 0)
    return std::nullopt;
  return GraphName{std::string(text.substr(0, colon)), position};
}

std::string GraphName::ToString() const {
  return is_whole() ? model_id : absl::StrCat(model_id, ":", position);
}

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
