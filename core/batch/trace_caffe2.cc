#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/batch/trace.h"
#include "core/ir/dialect.h"
#include "core/passes/lower.h"

namespace kerf::batch {
namespace {

// Most ops have their rows first and say themselves that they keep them apart. Any other is traced
// through its ONNX form.
class Tracer {
 public:
  explicit Tracer(const Graph& graph) : graph_(graph), dialect_(DialectOf(graph)) {}

  Trace Run(std::span<const NodeId> nodes, std::span<const ValueId> inputs,
            std::span<const Port> ports, std::span<const ValueId> outputs) && {
    roles_.reserve(inputs.size() + nodes.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      roles_[inputs[i]] = ports[i].role;
      positions_[inputs[i]] = i;
    }
    for (const NodeId id : nodes) {
      const Node& node = graph_.node(id);
      if (std::ranges::all_of(node.reads(),
                              [&](ValueId input) { return RoleOf(input).is_uniform(); }))
        continue;
      if (const std::optional<Segments> segments = dialect_.SegmentsOf(node)) {
        roles_[node.outputs[0]] = OfSegments(node, *segments);
      } else if (!TraceByRows(node)) {
        TraceLowered(id);
      }
    }
    for (const ValueId id : outputs) trace_.outputs.push_back({RoleOf(id), graph_.type(id).dims});
    return std::move(trace_);
  }

 private:
  const Role& RoleOf(ValueId id) const {
    const auto found = roles_.find(id);
    return found == roles_.end() || HasFixedElements(graph_.value(id)) ? uniform_ : found->second;
  }

  bool HasRowsFirst(ValueId id) const {
    const Role& role = RoleOf(id);
    return role.has_rows() && role.rows.axis == 0 && role.rows.outer == 1;
  }

  const Role* FirstMixed(std::span<const ValueId> ids) const {
    const auto found = std::ranges::find_if(ids, [&](ValueId id) { return RoleOf(id).is_mixed(); });
    return found == ids.end() ? nullptr : &RoleOf(*found);
  }

  bool TraceByRows(const Node& node) {
    std::optional<Dim> count;
    const auto counts_alike = [&](ValueId id) {
      const std::optional<TensorType>& type = graph_.value(id).type;
      if (!type || !VariesByRows(*type)) return false;
      const Dim own = RowsOfSize(type->dims[0]).count;
      return own == (count ? *count : count.emplace(own));
    };
    const auto is_plain_input = [&](ValueId id) {
      return RoleOf(id).is_uniform() ? graph_.value(id).type && graph_.type(id).is_static()
                                     : HasRowsFirst(id) && counts_alike(id);
    };
    const auto is_plain_output = [&](ValueId id) {
      const Value& value = graph_.value(id);
      return !value.type || value.elements || counts_alike(id);
    };
    if (!std::ranges::all_of(node.reads(), is_plain_input) ||
        !std::ranges::all_of(node.outputs, is_plain_output) ||
        !dialect_.HasIndependentRows(graph_, node))
      return false;
    for (const ValueId id : node.outputs) {
      const Value& value = graph_.value(id);
      roles_[id] = value.type && !value.elements ? Role::Of(RowsOfSize(value.type->dims[0]))
                                                 : Role{Role::Kind::kSizes};
    }
    return true;
  }

  void TraceLowered(NodeId id) {
    const Node& node = graph_.node(id);
    std::vector<ValueId> results;
    for (const ValueId output : node.outputs) {
      const Value& value = graph_.value(output);
      roles_[output] =
          value.elements
              ? Role{Role::Kind::kSizes}
              : Role::Of(Hazard{"kerf does not know what it does to rows", Describe(node)});
      if (value.type && !value.elements) results.push_back(output);
    }
    const absl::StatusOr<Lowered> lowered = Lower(graph_, {&id, 1}, results, ModelFormat::kOnnx);
    if (!lowered.ok()) return;
    if (const Role* mixed = FirstMixed(lowered->inputs)) {
      for (const ValueId output : results) roles_[output] = Role(*mixed);
      return;
    }
    std::vector<Port> inputs;
    for (const ValueId input : lowered->inputs)
      inputs.push_back({RoleOf(input), graph_.type(input).dims});
    const absl::StatusOr<Trace> trace = TraceOnnx(
        lowered->graph, inputs, {.inference = {.symbol_prefix = absl::StrCat("op", id, "_")}});
    for (size_t i = 0; trace.ok() && i < results.size(); ++i) {
      const Role& role = trace->outputs[i].role;
      roles_[results[i]] =
          role.is_mixed() ? Role::Of(Hazard{role.hazard->reason, Describe(node)}) : role;
    }
  }

  Role OfSegments(const Node& node, const Segments& segments) {
    const auto refusal = [&](const char* reason) {
      return Role::Of(Hazard{reason, Describe(node)});
    };
    if (const Role* mixed = FirstMixed(node.inputs)) return *mixed;
    const ValueId lengths = node.inputs[segments.lengths];
    const auto position = positions_.find(lengths);
    if (position == positions_.end() || !HasRowsFirst(lengths))
      return refusal("its lengths are not simply an input");
    std::vector<Dim> lists;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Role& role = RoleOf(node.inputs[i]);
      if (i == segments.lengths) continue;
      const bool is_list = std::ranges::count(segments.lists, i) > 0;
      if (is_list ? !HasRowsFirst(node.inputs[i]) : !role.is_uniform())
        return refusal("it mixes rows");
      const auto made = made_of_.find(role.rows.size().ToString());
      if (is_list && (made == made_of_.end() || made->second != lengths))
        lists.push_back(role.rows.size());
    }
    std::ranges::move(lists, std::back_inserter(trace_.bags[position->second].lists));
    if (!segments.lists.empty()) return RoleOf(lengths);
    const Dim& size = graph_.type(node.outputs[0]).dims[0];
    if (size.is_constant()) return refusal("its list has a fixed size");
    made_of_[size.ToString()] = lengths;
    return Role::Of(RowsOfSize(size));
  }

  const Graph& graph_;
  const Dialect& dialect_;
  const Role uniform_;
  absl::flat_hash_map<ValueId, Role> roles_;
  absl::flat_hash_map<ValueId, size_t> positions_;
  // The lengths that a list of this size was made from, and so add up to it.
  absl::flat_hash_map<std::string, ValueId> made_of_;
  Trace trace_;
};

}  // namespace

Trace TraceCaffe2(const Graph& graph, std::span<const NodeId> nodes,
                  std::span<const ValueId> inputs, std::span<const Port> ports,
                  std::span<const ValueId> outputs) {
  return Tracer(graph).Run(nodes, inputs, ports, outputs);
}

bool VariesByRows(const TensorType& type) {
  if (type.dims.empty()) return false;
  const Dim& rows = type.dims[0];
  return rows.bound() != kUnbounded && rows.offset() == 0 && rows.terms().size() == 1 &&
         rows.terms()[0].factors.size() == 1 &&
         std::all_of(type.dims.begin() + 1, type.dims.end(), std::mem_fn(&Dim::is_constant));
}

Rows RowsOfSize(const Dim& size, int64_t axis) {
  const Dim::Term& term = size.terms()[0];
  return {.axis = axis, .count = Dim(term.factors[0]), .inner = term.coefficient};
}

}  // namespace kerf::batch
