#include "core/caffe2/infer_bodies.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "core/caffe2/ops/op_def.h"

namespace kerf {
namespace {

// A loop is inferred until its types settle, so nested loops multiply the work.
constexpr int kMaxDepth = 4;
constexpr int kMaxRounds = 4;

// The blobs that exist at some point of a run. Only types and elements matter.
using Blobs = std::map<std::string, Value, std::less<>>;

void InferOp(Graph& graph, NodeId id, const std::string& scope, int depth);

// `scope` keeps the body's own symbols apart from all others.
Blobs RunBody(const Node& node, const std::string& name, Blobs blobs, const std::string& scope,
              int depth) {
  const auto found = node.bodies.find(name);
  if (found == node.bodies.end()) return blobs;
  Graph body = *found->second;
  for (const ValueId id : body.inputs()) {
    Value& input = body.value(id);
    if (const auto outer = blobs.find(input.name); outer != blobs.end()) {
      input.type = outer->second.type;
      input.elements = outer->second.elements;
    }
  }
  for (NodeId id = 0; id < body.node_count(); ++id) {
    InferOp(body, id, absl::StrCat(scope, name, "_"), depth + 1);
  }
  for (const ValueId id : body.outputs()) blobs[body.value(id).name] = body.value(id);
  return blobs;
}

std::optional<TensorType> Either(const std::optional<TensorType>& a,
                                 const std::optional<TensorType>& b, const std::string& symbol) {
  if (!a || !b || a->dtype != b->dtype || a->dims.size() != b->dims.size()) return std::nullopt;
  TensorType type = *a;
  for (size_t i = 0; i < type.dims.size(); ++i) {
    if (a->dims[i] == b->dims[i]) continue;
    const int64_t bound = std::max(a->dims[i].bound(), b->dims[i].bound());
    type.dims[i] = Dim(Symbol{absl::StrCat(symbol, "_", i), bound});
  }
  return type;
}

Blobs RunIf(const Node& node, const Blobs& before, const std::string& scope, int depth) {
  Blobs merged = RunBody(node, "then_net", before, scope, depth);
  int index = 0;
  for (const auto& [name, value] : RunBody(node, "else_net", before, scope, depth)) {
    Value& either = merged.try_emplace(name, value).first->second;
    either.type = Either(either.type, value.type, absl::StrCat("n", scope, "either", index++));
  }
  return merged;
}

Blobs RunWhile(const Node& node, Blobs blobs, const std::string& scope, int depth) {
  for (int round = 0; round < kMaxRounds; ++round) {
    bool settled = true;
    for (const char* body : {"cond_net", "loop_net"}) {
      for (auto [name, value] : RunBody(node, body, blobs, scope, depth)) {
        value.elements.reset();
        const auto [entry, is_new] = blobs.try_emplace(name, value);
        const bool changed = entry->second.type && entry->second.type != value.type;
        if (changed) entry->second.type.reset();
        settled = settled && !is_new && !changed;
      }
    }
    if (settled) return blobs;
  }
  return {};
}

void InferControlFlow(Graph& graph, NodeId id, const std::string& outer_scope, int depth) {
  const Node& node = graph.node(id);
  Blobs blobs;
  if (depth < kMaxDepth) {
    for (const ValueId input : node.inputs) blobs[graph.value(input).name] = graph.value(input);
    for (const ValueId output : node.outputs) {
      const auto written = blobs.find(graph.value(output).name);
      if (written != blobs.end()) written->second.elements.reset();
    }
    const std::string scope = absl::StrCat(outer_scope, id, "_");
    blobs =
        node.op == "If" ? RunIf(node, blobs, scope, depth) : RunWhile(node, blobs, scope, depth);
  }
  for (const ValueId output : node.outputs)
    graph.value(output).type = blobs[graph.value(output).name].type;
}

void InferOp(Graph& graph, NodeId id, const std::string& scope, int depth) {
  const Node& node = graph.node(id);
  if (!node.bodies.empty()) InferControlFlow(graph, id, scope, depth);
  const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
  if (def == nullptr) return;
  try {
    caffe2_ops::Assign(caffe2_ops::Infer(*def, caffe2_ops::Op(graph, node, scope)), node, graph);
  } catch (const caffe2_ops::OpError&) {
    return;  // Its outputs stay without a type.
  }
}

}  // namespace

void InferThroughBodies(Graph& graph, NodeId node) { InferControlFlow(graph, node, "", 0); }

}  // namespace kerf
