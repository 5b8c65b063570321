#include "core/ir/rewrite.h"
#include "core/model.h"
#include "tests/fuzz/fuzzing.h"

// What kerfd does with a payload before a backend sees it.
void kerf::fuzz::Check(std::string_view bytes) {
  const absl::StatusOr<Payload> payload = Payload::Parse(bytes);
  if (!payload.ok()) return;
  const Graph& graph = payload->graph;
  Require(payload->signature().outputs.size() == graph.outputs().size(), "an output was lost");
  Fingerprint(graph, {}, AnyBackend(false));
  WriteModel(Anonymized(AtBounds(graph)));
  if (FormatOf(graph) == ModelFormat::kNetDef) LowerModelToOnnx(graph).IgnoreError();
}
