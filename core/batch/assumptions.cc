#include "core/batch/assumptions.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "core/onnx/fuse/facts.h"
#include "core/onnx/input_dims.h"

namespace kerf::batch {
namespace {

bool IsBatch(const Dim& size) {
  const Symbol* symbol = SymbolOf(size);
  return symbol != nullptr && symbol->name == kBatchSymbol;
}

Role Unusable(const Value& input, std::string_view reason) {
  return Role::Of(Hazard{std::string(reason), "input " + Quote(input.name)});
}

// `inner` are the symbols that some input has beside the batch, or after its first axis.
Role RoleOf(const Value& input, const Shape& dims, const SymbolBounds& inner) {
  if (Info(input.type.value_or(TensorType()).dtype).bits < 8)
    return Unusable(input, "its elements are smaller than a byte");
  if (std::ranges::count_if(dims, IsBatch) > 1)
    return Unusable(input, "it has the batch on two axes");
  auto rows = std::ranges::find_if(dims, IsBatch);
  const Symbol* first = dims.empty() ? nullptr : SymbolOf(dims[0]);
  if (rows == dims.end() && first != nullptr && !inner.contains(first->name)) rows = dims.begin();
  if (rows == dims.end()) return {};
  if (rows->offset() != 0) return Unusable(input, "its size is no multiple of the rows");
  return Role::Of(RowsOfSize(*rows, rows - dims.begin()));
}

std::vector<Port> WithRoles(const Graph& graph, std::span<const ValueId> inputs,
                            std::vector<Port> ports) {
  SymbolBounds inner;
  for (const Port& port : ports) {
    const Shape dims = port.dims.value_or(Shape());
    const bool has_batch = std::ranges::any_of(dims, IsBatch);
    for (const Dim& dim : dims | std::views::drop(has_batch ? 0 : 1)) dim.AddSymbolsTo(inner);
  }
  const auto is_simple = [](const Dim& size) {
    return size.is_constant() || SymbolOf(size) != nullptr;
  };
  for (size_t i = 0; i < ports.size(); ++i) {
    const Value& input = graph.value(inputs[i]);
    const std::optional<Shape>& dims = ports[i].dims;
    if (!dims || !std::ranges::all_of(*dims, is_simple)) {
      ports[i].role = Unusable(input, "its shape is not known, or is a product of sizes");
    } else if (input.elements && !HasFixedElements(input)) {
      ports[i].role = {Role::Kind::kSizes};
    } else {
      ports[i].role = RoleOf(input, *dims, inner);
    }
  }
  return ports;
}

// The sizes of flat indices and their weights.
SymbolBounds ListsOf(const Graph& graph, std::span<const fuse::Match> lookups) {
  SymbolBounds lists;
  for (const fuse::Match& match : lookups) {
    const Value& bags = graph.value(fuse::Flattest(graph, match.bags));
    if (bags.role != Value::Role::kInput || !bags.type) continue;
    for (const ValueId id : {match.indices, match.weights}) {
      const Shape dims = id == kNoValue ? Shape() : graph.type(id).dims;
      if (!dims.empty() && Shape{dims[0]} != bags.type->dims) dims[0].AddSymbolsTo(lists);
    }
  }
  return lists;
}

// Gives the inputs' symbols names that inference does not use.
class Renamer {
 public:
  Renamer(const Graph& graph, SymbolBounds lists) : lists_(std::move(lists)) {
    SymbolBounds all;
    for (const ValueId id : graph.inputs()) {
      for (const Dim& dim : graph.value(id).type.value_or(TensorType()).dims) dim.AddSymbolsTo(all);
    }
    for (const auto& [name, bound] : all) {
      if (CountsRows(name)) batch_.bound = std::min(batch_.bound, bound);
    }
  }

  // For an input that has one more than the rows.
  void Bound(const Dim& size) {
    if (size.bound() != kUnbounded)
      batch_.bound = std::min(batch_.bound, std::max<int64_t>(size.bound() - 1, 1));
  }

  Dim batch() const { return Dim(batch_); }

  Dim Rename(const Dim& size) {
    if (size.is_constant()) return size;
    const auto own = [&](const Dim& part) {
      const Symbol next{absl::StrCat("size", names_.size()), part.bound()};
      return Dim(part.is_unknown() ? names_[next.name + "?"] = next
                                   : names_.try_emplace(part.ToString(), next).first->second);
    };
    if (SymbolOf(size) == nullptr) return own(size);
    return size.Substitute(
        [&](const Symbol& symbol) { return CountsRows(symbol.name) ? batch() : own(Dim(symbol)); });
  }

 private:
  bool CountsRows(const std::string& name) const {
    return (name == kBatchSymbol || name.starts_with(kRowsSymbolPrefix)) && !lists_.contains(name);
  }

  SymbolBounds lists_;
  Symbol batch_{std::string(kBatchSymbol)};
  std::map<std::string, Symbol> names_;
};

}  // namespace

const Symbol* SymbolOf(const Dim& size) {
  const bool is_linear = size.terms().size() == 1 && size.terms()[0].factors.size() == 1;
  return is_linear && !size.is_unknown() ? size.terms()[0].factors.data() : nullptr;
}

std::vector<Port> AssumeOfOnnx(const Graph& graph, std::span<const fuse::Match> lookups) {
  Renamer renamer(graph, ListsOf(graph, lookups));
  std::map<ValueId, lookup_op::Bags> offsets;
  for (const fuse::Match& match : lookups) {
    const ValueId id = fuse::Flattest(graph, match.bags);
    if (match.form.bags == lookup_op::Bags::kLengths ||
        graph.value(id).role != Value::Role::kInput || graph.type(id).dims.size() != 1 ||
        graph.type(id).is_static())
      continue;
    offsets[id] = match.form.bags;
    if (match.form.bags == lookup_op::Bags::kBounds) renamer.Bound(graph.type(id).dims[0]);
  }
  std::vector<Port> ports;
  for (const ValueId id : graph.inputs()) {
    std::optional<Shape>& dims =
        ports.emplace_back(Role(), OnnxType::Of(graph.value(id)).dims).dims;
    if (!graph.value(id).type) dims.reset();
    if (!dims) continue;
    for (Dim& dim : *dims) dim = renamer.Rename(dim);
    if (const auto form = offsets.find(id); form != offsets.end())
      dims = {renamer.batch() + (form->second == lookup_op::Bags::kBounds ? 1 : 0)};
  }
  ports = WithRoles(graph, graph.inputs(), std::move(ports));
  for (size_t i = 0; i < ports.size(); ++i) {
    const ValueId id = graph.inputs()[i];
    if (offsets.contains(id))
      ports[i].role = Unusable(graph.value(id), "more than lookups read these offsets");
  }
  return ports;
}

std::vector<Port> AssumeOfCaffe2(const Graph& graph, std::span<const ValueId> inputs) {
  std::vector<Port> ports;
  for (const ValueId id : inputs) ports.push_back({.dims = graph.type(id).dims});
  return WithRoles(graph, inputs, std::move(ports));
}

}  // namespace kerf::batch
