#include "core/onnx/functions.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/ops/placement.h"
#include "core/onnx/scopes.h"
#include "onnx/defs/schema.h"
#include "onnx/inliner/inliner.h"

namespace kerf {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

using FunctionId = std::tuple<std::string, std::string, std::string>;

FunctionId IdOf(const onnx::FunctionProto& function) {
  return {function.domain(), function.name(), function.overload()};
}
FunctionId Callee(const onnx::NodeProto& node) {
  return {node.domain(), node.op_type(), node.overload()};
}

// Measures what nodes expand to, without expanding them: a few functions can call for billions.
class Expansion {
 public:
  struct Size {
    size_t ops = 0;
    size_t bytes = 0;
    int depth = 0;
    // How often an attribute of the enclosing function is copied.
    size_t references = 0;
  };

  Expansion(const onnx::ModelProto& model, const Limits& limits) : limits_(limits) {
    for (const onnx::FunctionProto& function : model.functions()) {
      functions_[IdOf(function)].proto = &function;
    }
  }

  absl::StatusOr<Size> Of(const Nodes& nodes, int depth) {
    Size total;
    for (const onnx::NodeProto& node : nodes) {
      KERF_ASSIGN_OR_RETURN(const Size size, Of(node, depth));
      total = {total.ops + size.ops, total.bytes + size.bytes, std::max(total.depth, size.depth),
               total.references + size.references};
      if (depth + total.depth > kMaxNesting) return TooDeep();
      if (std::cmp_greater(std::max(total.ops, total.references), limits_.ops) ||
          std::cmp_greater(total.bytes, limits_.net_bytes)) {
        return Invalid(
            "with its functions inlined, the model passes the limit of %d ops (limits.ops) or of "
            "%s (limits.net_bytes)",
            limits_.ops, FormatBytes(limits_.net_bytes));
      }
    }
    return total;
  }

 private:
  struct Function {
    const onnx::FunctionProto* proto = nullptr;
    std::optional<Size> size;
  };

  static absl::Status TooDeep() {
    return Invalid("subgraphs and function calls are nested more than %d deep (limits.nesting)",
                   kMaxNesting);
  }

  absl::StatusOr<Size> Of(const onnx::NodeProto& node, int depth) {
    if (depth > kMaxNesting) return TooDeep();
    Size size{.ops = 1, .bytes = node.ByteSizeLong()};
    size.references =
        std::ranges::count(node.attribute(), true, &onnx::AttributeProto::has_ref_attr_name);
    for (const onnx::GraphProto* graph : SubgraphsOf(node)) {
      KERF_ASSIGN_OR_RETURN(const Size inner, Of(graph->node(), depth + 1));
      const size_t written = graph->ByteSizeLong();
      size = {size.ops + inner.ops, size.bytes + std::max(inner.bytes, written) - written,
              std::max(size.depth, inner.depth + 1), size.references + inner.references};
    }
    const auto called = functions_.find(Callee(node));
    if (called == functions_.end()) return size;
    Function& function = called->second;
    if (!function.size) {
      KERF_ASSIGN_OR_RETURN(function.size, Of(function.proto->node(), depth + 1));
    }
    // At worst, each reference copies all of the call's attributes or the function's defaults.
    const Size body = function.size.value_or(Size());
    size_t passed = 0;
    for (const auto* attributes : {&node.attribute(), &function.proto->attribute_proto()}) {
      for (const auto& attribute : *attributes) passed = std::max(passed, attribute.ByteSizeLong());
    }
    if (size.ops > 1) passed = size.bytes;
    return Size{std::max<size_t>(body.ops, 1) + ((size.ops - 1) * body.references),
                body.bytes + (passed * body.references), size.depth + body.depth + 1,
                size.references * body.references};
  }

  const Limits& limits_;
  std::map<FunctionId, Function> functions_;
};

bool MeansTheSame(const Nodes& nodes, const std::string& domain, int64_t first, int64_t second) {
  return std::ranges::all_of(nodes, [&](const onnx::NodeProto& node) {
    const auto schema = [&](int64_t version) {
      return onnx::OpSchemaRegistry::Schema(node.op_type(), static_cast<int>(version), domain);
    };
    return (node.domain() != domain || schema(first) == schema(second)) &&
           std::ranges::all_of(SubgraphsOf(node), [&](const onnx::GraphProto* graph) {
             return MeansTheSame(graph->node(), domain, first, second);
           });
  });
}

// The inliner wants equal version numbers, where the format asks only for equal meanings.
void AlignOpsets(onnx::FunctionProto& function, onnx::ModelProto& model) {
  for (onnx::OperatorSetIdProto& own : *function.mutable_opset_import()) {
    const auto outer =
        std::ranges::find(model.opset_import(), own.domain(), &onnx::OperatorSetIdProto::domain);
    if (outer == model.opset_import().end()) {
      *model.add_opset_import() = own;
    } else if (MeansTheSame(function.node(), own.domain(), own.version(), outer->version())) {
      own.set_version(outer->version());
    }
  }
}

void ForEachNode(Nodes& nodes, const std::function<void(onnx::NodeProto&)>& visit) {
  for (onnx::NodeProto& node : nodes) {
    visit(node);
    for (onnx::GraphProto* graph : SubgraphsOf(node)) ForEachNode(*graph->mutable_node(), visit);
  }
}

// libonnx's inliner ignores a function's default attributes, so each call must list them. Those of
// a nested call are only known once its caller is inlined, so the inliner sees one level at a time.
void InlineByLevels(onnx::ModelProto& model) {
  constexpr std::string_view kHidden = "hidden.";
  const auto functions = model.functions();
  std::map<FunctionId, const onnx::FunctionProto*> by_id;
  for (const onnx::FunctionProto& function : functions) by_id[IdOf(function)] = &function;
  auto one_level = functions;
  for (onnx::FunctionProto& function : one_level) {
    ForEachNode(*function.mutable_node(), [&](onnx::NodeProto& node) {
      if (by_id.contains(Callee(node))) node.mutable_overload()->insert(0, kHidden);
    });
  }
  const auto add_defaults = [&](onnx::NodeProto& node) {
    const auto callee = by_id.find(Callee(node));
    if (callee == by_id.end()) return;
    for (const onnx::AttributeProto& attribute : callee->second->attribute_proto()) {
      if (std::ranges::count(node.attribute(), attribute.name(), &onnx::AttributeProto::name) == 0)
        *node.add_attribute() = attribute;
    }
  };
  bool calls_remain = false;
  for (int level = 0, revealed = 1; revealed > 0 && level <= kMaxNesting; ++level) {
    ForEachNode(*model.mutable_graph()->mutable_node(), add_defaults);
    *model.mutable_functions() = one_level;
    onnx::inliner::InlineLocalFunctions(model);
    revealed = 0;
    calls_remain = false;
    ForEachNode(*model.mutable_graph()->mutable_node(), [&](onnx::NodeProto& node) {
      if (node.overload().starts_with(kHidden)) {
        node.mutable_overload()->erase(0, kHidden.size());
        ++revealed;
      }
      calls_remain = calls_remain || by_id.contains(Callee(node));
    });
  }
  model.clear_functions();
  if (calls_remain) *model.mutable_functions() = functions;
}

}  // namespace

absl::StatusOr<std::vector<int>> InlineFunctions(onnx::ModelProto& model, const Limits& limits) {
  KERF_RETURN_IF_ERROR(Expansion(model, limits).Of(model.graph().node(), 0).status());
  std::vector<onnx::FunctionProto> stand_ins;
  for (onnx::FunctionProto& function : std::exchange(*model.mutable_functions(), {})) {
    if (onnx_ops::IsRuntimeOp(function.domain(), function.name())) {
      stand_ins.push_back(std::move(function));
    } else {
      AlignOpsets(function, model);
      *model.add_functions() = std::move(function);
    }
  }
  // The inliner keeps the nodes' order, so a node without a type can mark where each one ends.
  onnx::GraphProto& graph = *model.mutable_graph();
  for (onnx::NodeProto& node : std::exchange(*graph.mutable_node(), {})) {
    if (node.op_type().empty()) return Invalid("op %d has no type", graph.node_size() / 2);
    *graph.add_node() = std::move(node);
    graph.add_node();
  }
  try {
    if (!model.functions().empty()) InlineByLevels(model);
  } catch (const std::exception& error) {
    return Invalid("the model's functions cannot be inlined: %s", Printable(error.what()));
  }
  std::vector<int> origins;
  int origin = 0;
  for (onnx::NodeProto& node : std::exchange(*model.mutable_graph()->mutable_node(), {})) {
    if (node.ByteSizeLong() == 0) {
      ++origin;
    } else {
      origins.push_back(origin);
      *model.mutable_graph()->add_node() = std::move(node);
    }
  }
  model.mutable_functions()->Add(stand_ins.begin(), stand_ins.end());
  return origins;
}

}  // namespace kerf
