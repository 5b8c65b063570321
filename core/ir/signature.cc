#include "core/ir/signature.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

std::vector<Port> PortsOf(const Graph& graph, const std::vector<ValueId>& ids) {
  std::vector<Port> ports;
  ports.reserve(ids.size());
  for (const ValueId id : ids) ports.push_back({graph.value(id).name, graph.type(id)});
  return ports;
}

absl::Status CheckFits(const TensorView& tensor, const TensorType& type, std::string_view role,
                       bool scalars_take_any_shape) {
  const auto mismatch = [&] {
    return Invalid("%s %s is %s, but the net was transformed for %s", role, Quote(tensor.name),
                   Describe(tensor.dtype, tensor.dims), type.ToString());
  };
  const bool any_shape = !type.ranked || (scalars_take_any_shape && type.dims.empty());
  if (tensor.dtype == type.dtype && any_shape && tensor.dims.size() <= kMaxRank)
    return absl::OkStatus();
  if (tensor.dtype != type.dtype || tensor.dims.size() != type.dims.size()) return mismatch();
  for (size_t axis = 0; axis < type.dims.size(); ++axis) {
    const Dim& dim = type.dims[axis];
    const int64_t size = tensor.dims[axis];
    if (size < 0 || (dim.is_constant() && size != dim.bound())) return mismatch();
    if (size > dim.bound()) {
      return Invalid(
          "%s %s has size %d in dimension %d, beyond its bound of %d; send less at a time, or "
          "transform the net again with a larger bound",
          role, Quote(tensor.name), size, axis, dim.bound());
    }
  }
  return absl::OkStatus();
}

struct Observation {
  int64_t size;
  std::string_view tensor;
};
using Observations = absl::flat_hash_map<std::string_view, Observation>;

Dim Evaluate(const Dim& dim, const Observations& seen) {
  return dim.Substitute([&](const Symbol& symbol) {
    const auto found = seen.find(symbol.name);
    return found == seen.end() ? Dim(symbol) : Dim(found->second.size);
  });
}

// Whether it has the form a*symbol+b.
bool IsSolvable(const Dim& dim) {
  return dim.terms().size() == 1 && dim.terms()[0].factors.size() == 1;
}

absl::StatusOr<Observations> SolveSymbols(std::span<const Port> ports,
                                          std::span<const TensorView> tensors) {
  Observations seen(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    for (size_t axis = 0; axis < ports[i].type.dims.size(); ++axis) {
      const Dim& dim = ports[i].type.dims[axis];
      if (!IsSolvable(dim)) continue;
      const Dim::Term& term = dim.terms()[0];
      const std::string& symbol = term.factors[0].name;
      const int64_t scaled = tensors[i].dims[axis] - dim.offset();
      if (scaled < 0 || scaled % term.coefficient != 0) {
        return Invalid("input %s has size %d in dimension %d, which must be %s",
                       Quote(tensors[i].name), tensors[i].dims[axis], axis, dim.ToString());
      }
      const Observation now{scaled / term.coefficient, tensors[i].name};
      const Observation& first = seen.try_emplace(symbol, now).first->second;
      if (first.size != now.size) {
        return Invalid(
            "input %s makes the size %s %d, but input %s makes it %d; if they are meant to differ, "
            "say so with \"kinds\" in the spec and transform the net again",
            Quote(first.tensor), Quote(symbol), first.size, Quote(now.tensor), now.size);
      }
    }
  }
  return seen;
}

absl::StatusOr<std::vector<TensorView>> Match(std::span<const Port> ports,
                                              std::span<const TensorView> given,
                                              std::string_view role, bool scalars_take_any_shape) {
  absl::flat_hash_map<std::string_view, const TensorView*> unmatched(given.size());
  for (const TensorView& tensor : given) {
    if (!unmatched.try_emplace(tensor.name, &tensor).second) {
      return Invalid("%s %s is given twice", role, Quote(tensor.name));
    }
  }
  std::vector<TensorView> matched;
  matched.reserve(ports.size());
  for (const Port& port : ports) {
    const auto entry = unmatched.extract(port.name);
    if (!entry) return Invalid("%s %s is missing", role, Quote(port.name));
    KERF_RETURN_IF_ERROR(CheckFits(*entry.mapped(), port.type, role, scalars_take_any_shape));
    matched.push_back(*entry.mapped());
  }
  for (const TensorView& tensor : given) {
    if (!unmatched.empty() && unmatched.contains(tensor.name)) {
      return Invalid("the graph has no %s %s", role, Quote(tensor.name));
    }
  }
  return matched;
}

}  // namespace

absl::StatusOr<std::vector<TensorView>> MatchPorts(std::span<const Port> ports,
                                                   std::span<const TensorView> given,
                                                   std::string_view role) {
  return Match(ports, given, role, /*scalars_take_any_shape=*/false);
}

Signature Signature::Of(const Graph& graph) {
  return {PortsOf(graph, graph.inputs()), PortsOf(graph, graph.weights()),
          PortsOf(graph, graph.outputs())};
}

absl::StatusOr<std::vector<TensorView>> Signature::BindInputs(
    std::span<const TensorView> given) const {
  KERF_ASSIGN_OR_RETURN(std::vector<TensorView> bound,
                        Match(inputs, given, "input", scalars_take_any_shape));
  for (const TensorView& tensor : bound) {
    if (ByteSize(tensor.dtype, tensor.dims) != std::ssize(tensor.bytes)) {
      return Invalid("input %s is %s, but has %d bytes", Quote(tensor.name),
                     Describe(tensor.dtype, tensor.dims), tensor.bytes.size());
    }
  }
  if (symbols_must_agree) KERF_RETURN_IF_ERROR(SolveSymbols(inputs, bound).status());
  return bound;
}

absl::StatusOr<std::vector<std::vector<int64_t>>> Signature::OutputDims(
    std::span<const TensorView> bound) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    KERF_RETURN_IF_ERROR(
        CheckFits(bound[i], inputs[i].type, "input", /*scalars_take_any_shape=*/false));
  }
  KERF_ASSIGN_OR_RETURN(const Observations seen, SolveSymbols(inputs, bound));
  std::vector<std::vector<int64_t>> all;
  for (const Port& output : outputs) {
    if (!output.type.ranked) return Unsupported("output %s has no rank", Quote(output.name));
    std::vector<int64_t>& dims = all.emplace_back();
    for (const Dim& dim : output.type.dims) {
      const Dim size = Evaluate(dim, seen);
      if (!size.is_constant()) {
        return Unsupported("the inputs' sizes do not determine output %s, %s", Quote(output.name),
                           output.type.ToString());
      }
      dims.push_back(size.bound());
    }
  }
  return all;
}

bool DeterminesOutputs(const Graph& graph) {
  Observations solvable;
  for (const ValueId id : graph.inputs()) {
    if (!graph.value(id).type) return false;
    for (const Dim& dim : graph.type(id).dims) {
      if (IsSolvable(dim)) solvable[dim.terms()[0].factors[0].name] = {.size = 1};
    }
  }
  return std::ranges::all_of(graph.outputs(), [&](ValueId id) {
    const std::optional<TensorType>& type = graph.value(id).type;
    return type && type->ranked && std::ranges::all_of(type->dims, [&](const Dim& dim) {
             return Evaluate(dim, solvable).is_constant();
           });
  });
}

int64_t WeightBytes(const Graph& graph) {
  Dim total;
  for (const ValueId id : graph.weights()) total = total + graph.type(id).MaxBytes();
  return total.bound();
}

}  // namespace kerf
