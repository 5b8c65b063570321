#include "core/onnx/opsets.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/model.h"
#include "onnx/defs/schema.h"

namespace kerf {
namespace {

// How far below a model's opset to look for one that a backend takes.
constexpr int64_t kMostSteps = 16;

absl::StatusOr<bool> Takes(const Backend& backend, const std::string& domain, int64_t version) {
  constexpr int64_t kCommonOpset = 17;
  Graph graph;
  graph.SetOpset("", kCommonOpset);
  graph.SetOpset(domain, version);
  const TensorType type{DType::kFloat32, {1}};
  const ValueId result =
      graph.AddNode({.op = "Relu", .inputs = {graph.AddInput("x", type)}}, {"y"}).outputs[0];
  graph.value(result).type = type;
  graph.AddOutput(result);
  const std::string question = absl::StrCat("opset ", domain, " ", version);
  std::optional<absl::Status> answer = backend.answers().Find(question);
  if (!answer) backend.answers().Add(question, answer.emplace(backend.Supports(WriteOnnx(graph))));
  if (!answer->ok() && !absl::IsUnimplemented(*answer)) return *answer;
  return answer->ok();
}

// `wanted` if no backend takes any.
absl::StatusOr<int64_t> NewestTaken(std::span<const Backend* const> backends,
                                    const std::string& domain, int64_t wanted, int64_t defined) {
  // A backend may know opsets that libonnx does not.
  std::vector<int64_t> versions = {wanted};
  for (int64_t version = std::min(wanted - 1, defined);
       version > 0 && std::ssize(versions) <= kMostSteps; --version)
    versions.push_back(version);
  for (const int64_t version : versions) {
    for (const Backend* backend : backends) {
      if (backend->traits().format != ModelFormat::kOnnx) continue;
      KERF_ASSIGN_OR_RETURN(const bool takes, Takes(*backend, domain, version));
      if (takes) return version;
    }
  }
  return wanted;
}

struct Lowering {
  // Whether the node, or one in its bodies, is not known to be the same in both opsets.
  bool Changes(const Node& node) const {
    for (const auto& [name, body] : node.bodies) {
      if (std::ranges::any_of(body->nodes(), [this](const Node& inner) { return Changes(inner); }))
        return true;
    }
    const auto schema = [&](int64_t version) {
      return onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(version), domain);
    };
    return node.domain == domain && (from > defined || schema(from) != schema(to));
  }

  std::string Reason() const {
    return absl::StrCat(from > defined ? "the model has opset " : "it needs opset ", from,
                        domain.empty() ? "" : " of " + Quote(domain),
                        ", and the backends take none after ", to,
                        from > defined ? "; export it for that opset" : "");
  }

  std::string domain;
  int64_t from;
  int64_t to;
  int64_t defined;  // The newest that libonnx knows.
};

}  // namespace

absl::Status LowerOpsets(Graph& graph, std::span<const Backend* const> backends) {
  for (const std::string domain : {"", "ai.onnx.ml"}) {
    const auto imported = graph.opsets().find(domain);
    if (imported == graph.opsets().end() || imported->second < 1) continue;
    const int64_t defined =
        onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at(domain).second;
    KERF_ASSIGN_OR_RETURN(const int64_t taken,
                          NewestTaken(backends, domain, imported->second, defined));
    const Lowering lowering{domain, imported->second, taken, defined};
    if (lowering.to == lowering.from) continue;
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      Node& node = graph.node(id);
      if (node.pinned.empty() && lowering.Changes(node)) node.pinned = lowering.Reason();
    }
    graph.SetOpset(domain, taken);
  }
  return absl::OkStatus();
}

}  // namespace kerf
