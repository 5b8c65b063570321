#include "core/payload.h"

#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/ir/text_form.h"
#include "core/model.h"
#include "kerf/payload/v1/payload.pb.h"

namespace kerf {
namespace {

absl::StatusOr<Payload> ParsePayload(std::string_view bytes) {
  payload::v1::Trailer trailer;
  if (!trailer.ParseFromString(bytes) || !trailer.has_ids()) {
    return Invalid("it was not made by kerf transform");
  }
  const payload::v1::Ids& ids = trailer.ids();
  if (ids.format() < Payload::kFormat || ids.format() > Payload::kFormatWithPrecisions) {
    return Unsupported("it has format %d, and this kerf reads formats up to %d; upgrade kerf",
                       ids.format(), Payload::kFormatWithPrecisions);
  }
  KERF_RETURN_IF_ERROR(CheckId("model_id", ids.model_id()));
  if (ids.position() < Payload::kWhole) return Invalid("its position is negative");
  KERF_ASSIGN_OR_RETURN(Graph graph, ReadModel(bytes));
  for (const auto* ports : {&graph.inputs(), &graph.outputs()}) {
    for (const ValueId id : *ports) {
      const Value& port = graph.value(id);
      if (!port.type) return Invalid("%s is not a tensor of numbers", Quote(port.name));
    }
  }
  std::map<std::string, Digest> held;
  for (const payload::v1::HeldWeight& weight : ids.held()) {
    const std::optional<Digest> digest = Digest::Parse(weight.sha256());
    if (!digest) return Invalid("weight %s has no digest", Quote(weight.name()));
    held.emplace(weight.name(), *digest);
  }
  return Payload{.model_id = ids.model_id(),
                 .position = ids.position(),
                 .backend = ids.backend(),
                 .affinity = ids.affinity(),
                 .ops = ids.ops(),
                 .from_onnx = ids.from_onnx(),
                 .graph = std::move(graph),
                 .held = std::move(held),
                 .format = ids.format(),
                 .lent = {ids.lent().begin(), ids.lent().end()},
                 .batching = ids.batching()};
}

}  // namespace

bool Payload::Recognizes(std::string_view bytes) {
  payload::v1::Trailer trailer;
  return trailer.ParseFromString(bytes) && trailer.has_ids();
}

absl::StatusOr<Payload> Payload::Parse(std::string_view bytes) {
  absl::StatusOr<Payload> payload = ParsePayload(bytes);
  if (!payload.ok()) return Within("the Onnxifi op's payload is unusable", payload.status());
  return payload;
}

std::string Payload::Serialize() const { return WriteModel(graph) + Trailer(); }

std::string Payload::Trailer() const {
  payload::v1::Trailer trailer;
  payload::v1::Ids& ids = *trailer.mutable_ids();
  ids.set_format(format);
  ids.set_model_id(model_id);
  ids.set_position(position);
  ids.set_backend(backend);
  ids.set_affinity(affinity);
  ids.set_ops(ops);
  ids.set_from_onnx(from_onnx);
  ids.set_batching(batching);
  ids.mutable_lent()->Assign(lent.begin(), lent.end());
  for (const auto& [name, digest] : held) {
    payload::v1::HeldWeight& weight = *ids.add_held();
    weight.set_name(name);
    weight.set_sha256(digest.hex());
  }
  return trailer.SerializeAsString();
}

Signature Payload::signature() const {
  Signature signature = Signature::Of(graph);
  signature.symbols_must_agree = !from_onnx;
  signature.scalars_take_any_shape = from_onnx;
  return signature;
}

absl::Status CheckId(std::string_view what, std::string_view id) {
  if (IsValidName(id) && id.size() <= kMaxIdBytes) return absl::OkStatus();
  return Invalid("%s %s must be 1 to %d bytes of UTF-8 without NUL", what, Quote(id), kMaxIdBytes);
}

GraphHasher::GraphHasher(const Graph& graph) { structure_.Field(PrintAnonymized(graph)); }

Digest GraphHasher::GraphId(std::span<const Digest> weights) const {
  Hasher hasher = structure_;
  for (const Digest& weight : weights) hasher.Field(weight.hex());
  return hasher.Finish();
}

Digest GraphHasher::Fingerprint(std::span<const Digest> weights, std::string_view backend,
                                std::string_view version, bool fixed_shapes) const {
  Hasher hasher = structure_;
  hasher.Field(backend).Field(version).Field(fixed_shapes ? "fixed" : "dynamic");
  for (const Digest& weight : weights) hasher.Field(weight.hex());
  return hasher.Finish();
}

Digest Fingerprint(const Graph& graph, std::span<const Digest> weights, const Backend& backend) {
  return GraphHasher(graph).Fingerprint(weights, backend.name(), backend.version(),
                                        backend.traits().fixed_shapes);
}

Digest NamesDigest(const Graph& graph) {
  Hasher hasher;
  for (const auto* ids : {&graph.inputs(), &graph.weights(), &graph.outputs()}) {
    for (const ValueId id : *ids) hasher.Field(graph.value(id).name);
  }
  return hasher.Finish();
}

}  // namespace kerf
