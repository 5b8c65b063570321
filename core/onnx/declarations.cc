#include "core/onnx/declarations.h"

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "core/onnx/ops/placement.h"

namespace kerf {
namespace {

using MaybeShape = std::optional<onnx::TensorShapeProto>;

MaybeShape ShapeOf(const onnx::ValueInfoProto& info) {
  const onnx::TypeProto::Tensor& type = info.type().tensor_type();
  return type.has_shape() ? MaybeShape(type.shape()) : std::nullopt;
}

void SetShape(MaybeShape shape, onnx::ValueInfoProto& info) {
  onnx::TypeProto::Tensor& type = *info.mutable_type()->mutable_tensor_type();
  if (shape) {
    *type.mutable_shape() = *std::move(shape);
  } else {
    type.clear_shape();
  }
}

// With its constants alone.
MaybeShape ProvenShape(const Value& value) {
  const TensorType* type = value.proven ? value.proven.get() : nullptr;
  if (type == nullptr && value.type) type = &*value.type;
  if (type == nullptr || !type->ranked) return std::nullopt;
  onnx::TensorShapeProto shape;
  for (const Dim& dim : type->dims) {
    onnx::TensorShapeProto::Dimension& out = *shape.add_dim();
    if (dim.is_constant()) out.set_dim_value(dim.bound());
  }
  return shape;
}

// The constants that both have.
MaybeShape Common(MaybeShape first, const MaybeShape& second) {
  if (!first || !second || first->dim_size() != second->dim_size()) return std::nullopt;
  for (int axis = 0; axis < first->dim_size(); ++axis) {
    onnx::TensorShapeProto::Dimension& dim = *first->mutable_dim(axis);
    const onnx::TensorShapeProto::Dimension& other = second->dim(axis);
    if (!dim.has_dim_value() || !other.has_dim_value() || dim.dim_value() != other.dim_value())
      dim.clear_value();
  }
  return first;
}

using NamedDims = absl::flat_hash_map<std::string_view, Dim>;

NamedDims DimensionsOfInputs(const Graph& graph, const onnx::GraphProto& proto) {
  absl::flat_hash_map<std::string_view, const onnx::TensorShapeProto*> declared;
  for (const onnx::ValueInfoProto& input : proto.input())
    declared[input.name()] = &input.type().tensor_type().shape();
  NamedDims named;
  for (const ValueId id : graph.inputs()) {
    const Value& input = graph.value(id);
    const auto shape = declared.find(input.name);
    if (shape == declared.end() || !input.type) continue;
    const Shape& dims = input.type->dims;
    for (int axis = 0; axis < std::min<int64_t>(shape->second->dim_size(), std::ssize(dims));
         ++axis)
      named.emplace(shape->second->dim(axis).dim_param(), dims[axis]);
  }
  return named;
}

// A name that the source gives a result's dimension, unless it is the right input's, hides the
// inputs' names from the outputs. One that nothing else has does the same, and claims no equality.
void NameApart(const onnx::TensorShapeProto& stated, const Shape& expected,
               const NamedDims& of_inputs, onnx::ValueInfoProto& info) {
  if (!info.type().tensor_type().has_shape()) return;
  onnx::TensorShapeProto& shape = *info.mutable_type()->mutable_tensor_type()->mutable_shape();
  for (int axis = 0; axis < shape.dim_size(); ++axis) {
    const std::string& name = stated.dim(axis).dim_param();
    const auto input = of_inputs.find(name);
    const bool is_right =
        input != of_inputs.end() && axis < std::ssize(expected) && input->second == expected[axis];
    if (!name.empty() && !is_right)
      shape.mutable_dim(axis)->set_dim_param(absl::StrCat(info.name(), ":", axis));
  }
}

// `declared`, with the sizes that `actual` has, and its own names and denotations where those do.
MaybeShape Corrected(MaybeShape declared, const MaybeShape& actual, bool keeps_constants) {
  if (!declared || !actual || declared->dim_size() != actual->dim_size()) return actual;
  for (int axis = 0; axis < declared->dim_size(); ++axis) {
    onnx::TensorShapeProto::Dimension& dim = *declared->mutable_dim(axis);
    const onnx::TensorShapeProto::Dimension& other = actual->dim(axis);
    if (other.has_dim_value()) {
      dim.set_dim_value(other.dim_value());
    } else if (!other.dim_param().empty()) {
      dim.set_dim_param(other.dim_param());
    } else if (!keeps_constants && dim.dim_value() >= 0) {
      dim.clear_value();
    }
  }
  return declared;
}

bool HasLoop(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return node.op == "Loop" ||
           std::ranges::any_of(node.bodies, [](const auto& body) { return HasLoop(*body.second); });
  });
}

// The claim's dimensions, less the constants that inference did not find.
std::optional<TensorType> Uncontradicted(const OnnxType& claim, const Value& value) {
  if (!value.type || !value.type->ranked) return std::nullopt;
  if (!claim.dims || claim.dims->size() != value.type->dims.size()) return std::nullopt;
  Shape dims = *claim.dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis].is_constant() && dims[axis] != value.type->dims[axis])
      dims[axis] = Dim::Unknown();
  }
  return TensorType{value.type->dtype, std::move(dims)};
}

// `type`, with no more than the host believes. Symbols that begin with `name` take the rest's
// place.
TensorType AsBelieved(TensorType type, const MaybeShape& belief, std::string_view name) {
  if (!belief || belief->dim_size() != std::ssize(type.dims))
    return {type.dtype, {}, /*ranked=*/false};
  for (int axis = 0; axis < belief->dim_size(); ++axis) {
    Dim& dim = type.dims[axis];
    if (dim.is_constant() && !belief->dim(axis).has_dim_value())
      dim = Dim(Symbol{absl::StrCat(name, "_", axis), dim.bound()});
  }
  return type;
}

// By name. Those of a custom op are left out: their declarations are all that the host knows of
// them, in the source too.
absl::flat_hash_map<std::string_view, const Value*> ResultsOfKnownOps(const Graph& graph) {
  absl::flat_hash_map<std::string_view, const Value*> results;
  for (const Node& node : graph.nodes()) {
    if (!onnx_ops::IsKnownDomain(node.domain)) continue;
    for (const ValueId id : node.outputs) results[graph.value(id).name] = &graph.value(id);
  }
  return results;
}

}  // namespace

void PassOnClaims(const Graph& graph, const absl::flat_hash_map<std::string, OnnxType>& claims,
                  Partition& partition) {
  absl::flat_hash_map<std::string_view, TensorType> agreed;
  for (const NodeId node : partition.nodes) {
    for (const ValueId id : graph.node(node).outputs) {
      const Value& value = graph.value(id);
      const auto claim = claims.find(value.name);
      if (claim == claims.end()) continue;
      if (std::optional<TensorType> type = Uncontradicted(claim->second, value))
        agreed[value.name] = *std::move(type);
    }
  }
  if (agreed.empty()) return;
  Graph& lowered = partition.lowered.graph;
  for (const Node& node : lowered.nodes()) {
    for (const ValueId id : node.outputs) {
      Value& value = lowered.value(id);
      const auto type = agreed.find(value.name);
      if (type != agreed.end() && !value.has_type()) value.type = type->second;
    }
  }
  partition.structure = StructureOf(lowered).hex();
}

std::vector<std::string> ShapesThatShow(const Graph& graph, const Partition& partition) {
  std::vector<std::string> names;
  if (!HasLoop(partition.lowered.graph)) return names;
  for (const ValueId id : partition.lowered.inputs) {
    if (graph.value(id).producer != kNoNode) names.push_back(graph.value(id).name);
  }
  return names;
}

void DeclareInputs(const Graph& graph, const BelievedShapes& believed, Partition& partition) {
  Graph& lowered = partition.lowered.graph;
  if (!HasLoop(lowered)) return;
  for (size_t i = 0; i < lowered.inputs().size(); ++i) {
    const auto belief = believed.find(graph.value(partition.lowered.inputs[i]).name);
    std::optional<TensorType>& type = lowered.value(lowered.inputs()[i]).type;
    if (belief != believed.end() && type)
      type = AsBelieved(*type, belief->second, absl::StrCat("input", i));
  }
  partition.structure = StructureOf(lowered).hex();
}

void DeclareShapes(const Graph& graph, const BelievedShapes& believed, onnx::GraphProto& thin) {
  const auto results = ResultsOfKnownOps(graph);
  // A second declaration of an output could take the place of its first.
  absl::flat_hash_set<std::string_view> outputs;
  for (onnx::ValueInfoProto& info : *thin.mutable_output()) {
    const auto result = results.find(info.name());
    if (result == results.end()) continue;
    if (const std::optional<TensorType>& type = result->second->type;
        type && info.type().value_case() == onnx::TypeProto::VALUE_NOT_SET)
      info.mutable_type()->mutable_tensor_type()->set_elem_type(static_cast<int>(type->dtype));
    if (info.type().has_tensor_type()) outputs.insert(info.name());
  }
  google::protobuf::erase_if(*thin.mutable_value_info(), [&](const onnx::ValueInfoProto& info) {
    return outputs.contains(info.name());
  });
  const NamedDims of_inputs = DimensionsOfInputs(graph, thin);
  for (onnx::ValueInfoProto& info : *thin.mutable_value_info()) {
    const auto result = results.find(info.name());
    if (result == results.end() || !info.type().has_tensor_type()) continue;
    const MaybeShape proven = ProvenShape(*result->second);
    const auto belief = believed.find(info.name());
    const MaybeShape stated = belief == believed.end() ? ShapeOf(info) : belief->second;
    SetShape(Common(proven, stated), info);
    if (const std::optional<TensorType>& type = result->second->type; stated && type)
      NameApart(*stated, type->dims, of_inputs, info);
  }
  for (onnx::ValueInfoProto& info : *thin.mutable_output()) {
    const auto result = results.find(info.name());
    if (result == results.end() || !info.type().has_tensor_type()) continue;
    if (const auto belief = believed.find(info.name()); belief != believed.end()) {
      SetShape(Corrected(ShapeOf(info), belief->second, /*keeps_constants=*/false), info);
    } else if (const MaybeShape proven = ProvenShape(*result->second)) {
      SetShape(Corrected(ShapeOf(info), proven, /*keeps_constants=*/true), info);
    }
  }
}

}  // namespace kerf
