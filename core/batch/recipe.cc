#include "core/batch/recipe.h"

#include <algorithm>
#include <set>

#include "base/elements.h"
#include "base/status.h"
#include "base/text.h"
#include "core/batch/assumptions.h"
#include "kerf/payload/v1/batching.pb.h"

namespace kerf::batch {
namespace {

using payload::v1::Batching;

Batching::Contents ContentsOf(lookup_op::Bags form) {
  if (form == lookup_op::Bags::kLengths) return Batching::CONTENTS_LENGTHS;
  return form == lookup_op::Bags::kStarts ? Batching::CONTENTS_STARTS : Batching::CONTENTS_BOUNDS;
}

class Writer {
 public:
  Writer(const Graph& source, const Proof& proof, const Lowered& lowered)
      : source_(source), proof_(proof), lowered_(lowered) {
    recipe_.set_version(Batching::VERSION_CURRENT);
  }

  const Batching& recipe() const { return recipe_; }

  absl::Status AddPorts() {
    if (std::ranges::all_of(proof_.inputs, &Role::is_uniform, &Port::role))
      return Unsupported("no input has a batch dimension that varies");
    // An op that is in the way says more than an input does.
    for (const Port& output : proof_.trace.outputs)
      KERF_RETURN_IF_ERROR(CheckNotMixed(output.role));
    for (size_t i = 0; i < proof_.inputs.size(); ++i) KERF_RETURN_IF_ERROR(AddInput(i));
    for (const auto& [position, bags] : proof_.trace.bags)
      KERF_RETURN_IF_ERROR(AddBags(position, bags));
    for (size_t i = 0; i < proof_.trace.outputs.size(); ++i) KERF_RETURN_IF_ERROR(AddOutput(i));
    return absl::OkStatus();
  }

  // Returns whether the partition's inputs are padded.
  absl::StatusOr<bool> AddPadding(const std::map<std::string, double>& pad) {
    std::set<int> padded;
    for (int i = 0; i < recipe_.inputs_size(); ++i) {
      if (!IsNamedIn(pad, i)) continue;
      const std::set<int> own = LengthsOf(i);
      if (own.empty() || !recipe_.inputs(i).has_axis())
        return Invalid("--pad names %s, which needs a batch and another dimension that varies",
                       Quote(InputAt(i).name));
      padded.insert(own.begin(), own.end());
    }
    for (int i = 0; i < recipe_.inputs_size(); ++i) {
      if (IsNamedIn(pad, i) ||
          std::ranges::none_of(LengthsOf(i), [&](int it) { return padded.contains(it); }))
        continue;
      if (InputAt(i).role != Value::Role::kInput) return false;
      return Invalid("--pad needs a value for %s too, since that has the same length",
                     Quote(InputAt(i).name));
    }
    if (padded.empty()) return false;
    for (const int variable : padded)
      recipe_.mutable_variables(variable)->set_kind(Batching::KIND_PADDED);
    KERF_RETURN_IF_ERROR(AddFills(pad));
    KERF_RETURN_IF_ERROR(AddCuts());
    return true;
  }

 private:
  const Value& InputAt(size_t i) const { return source_.value(lowered_.inputs[i]); }
  const Value& OutputAt(size_t i) const { return source_.value(lowered_.outputs[i]); }

  bool IsNamedIn(const std::map<std::string, double>& pad, size_t i) const {
    return InputAt(i).role == Value::Role::kInput && pad.contains(InputAt(i).name);
  }

  static absl::Status CheckNotMixed(const Role& role) {
    return role.is_mixed() ? Unsupported("%s: %s", role.hazard->op, role.hazard->reason)
                           : absl::OkStatus();
  }

  // False unless it is a constant, or follows from one size of the inputs.
  bool Write(const Dim& size, Batching::Size& out) const {
    out.set_offset(size.offset());
    if (size.is_constant()) return true;
    const Symbol* symbol = SymbolOf(size);
    const auto found = symbol == nullptr ? variables_.end() : variables_.find(symbol->name);
    if (found == variables_.end()) return false;
    out.set_variable(found->second);
    out.set_factor(size.terms()[0].coefficient);
    return true;
  }

  absl::Status AddInput(size_t i) {
    const Port& port = proof_.inputs[i];
    const bool has_bags = proof_.trace.bags.contains(i);
    if (!has_bags) KERF_RETURN_IF_ERROR(CheckNotMixed(port.role));
    Batching::Input& input = *recipe_.add_inputs();
    if (has_bags || port.role.has_rows()) input.set_axis(static_cast<int>(port.role.rows.axis));
    for (const Dim& size : port.dims.value_or(Shape())) {
      if (const Symbol* symbol = SymbolOf(size)) {
        const auto [entry, is_new] = variables_.try_emplace(symbol->name, recipe_.variables_size());
        if (is_new) recipe_.add_variables()->set_bound(symbol->bound);
        if (input.has_axis() && input.axis() == input.dims_size())
          recipe_.mutable_variables(entry->second)
              ->set_kind(symbol->name == kBatchSymbol ? Batching::KIND_BATCH : Batching::KIND_LIST);
      }
      if (!Write(size, *input.add_dims()))
        return Unsupported("input %s is a product of sizes", Quote(InputAt(i).name));
    }
    return absl::OkStatus();
  }

  absl::Status AddBags(size_t position, const Bags& bags) {
    if (position >= proof_.inputs.size()) return absl::OkStatus();  // No output needs it.
    Batching::Input& input = *recipe_.mutable_inputs(static_cast<int>(position));
    input.set_contents(ContentsOf(bags.form));
    for (const Dim& list : bags.lists) {
      if (!Write(list, *input.add_lists()))
        return Unsupported("the size of a list that %s divides is no input's",
                           Quote(InputAt(position).name));
    }
    return absl::OkStatus();
  }

  absl::Status AddOutput(size_t i) {
    const Role& role = proof_.trace.outputs[i].role;
    const Value& value = OutputAt(i);
    const auto refuse = [&](std::string_view problem) {
      return Unsupported(
          "%s: output %s %s",
          value.producer == kNoNode ? "the net" : Describe(source_.node(value.producer)),
          Quote(value.name), problem);
    };
    if (!role.has_rows()) return refuse("has no batch axis");
    if (!value.type || Info(value.type->dtype).bits < 8)
      return refuse("cannot be cut between bytes");
    Batching::Size count;
    if (role.rows.outer != 1 || !Write(role.rows.count, count))
      return refuse("does not have one row after another");
    Batching::Output& output = *recipe_.add_outputs();
    output.set_axis(static_cast<int>(role.rows.axis));
    output.set_variable(count.variable());
    return absl::OkStatus();
  }

  // The variables of its other axes.
  std::set<int> LengthsOf(int i) const {
    std::set<int> variables;
    for (const Batching::Size& size : recipe_.inputs(i).dims()) {
      const Batching::Kind kind =
          size.factor() == 0 ? Batching::KIND_BATCH : recipe_.variables(size.variable()).kind();
      if (kind == Batching::KIND_UNSPECIFIED) variables.insert(size.variable());
    }
    return variables;
  }

  absl::Status AddFills(const std::map<std::string, double>& pad) {
    for (int i = 0; i < recipe_.inputs_size(); ++i) {
      if (!IsNamedIn(pad, i)) continue;
      const Value& input = InputAt(i);
      const DType dtype = source_.type(lowered_.inputs[i]).dtype;
      const std::optional<std::string> fill = EncodeElement(dtype, pad.at(input.name));
      if (!fill)
        return Invalid("--pad gives %s the value %g, which is no %s", Quote(input.name),
                       pad.at(input.name), Info(dtype).name);
      recipe_.mutable_inputs(i)->set_fill(*fill);
    }
    return absl::OkStatus();
  }

  absl::Status AddCuts() {
    for (int i = 0; i < recipe_.outputs_size(); ++i) {
      Batching::Output& output = *recipe_.mutable_outputs(i);
      const Shape dims = proof_.trace.outputs[i].dims.value_or(Shape());
      bool is_known = !dims.empty() && proof_.trace.outputs[i].role.rows.inner.is_constant();
      for (int axis = 0; is_known && axis < std::ssize(dims); ++axis) {
        Batching::Size& size = *output.add_dims();
        if (axis != output.axis()) is_known = Write(dims[axis], size);
      }
      if (!is_known) {
        return Invalid(
            "--pad cannot cut output %s back, since its shape does not simply follow the inputs'; "
            "a bound for the length, as from --max-seq, may change that",
            Quote(OutputAt(i).name));
      }
    }
    return absl::OkStatus();
  }

  const Graph& source_;
  const Proof& proof_;
  const Lowered& lowered_;
  Batching recipe_;
  std::map<std::string, int> variables_;
};

}  // namespace

absl::Status WriteRecipe(const Graph& source, const Proof& proof,
                         const std::map<std::string, double>& pad, Partition& partition) {
  Writer writer(source, proof, partition.lowered);
  KERF_RETURN_IF_ERROR(writer.AddPorts());
  KERF_ASSIGN_OR_RETURN(partition.pads, writer.AddPadding(pad));
  partition.batching = writer.recipe().SerializeAsString();
  return absl::OkStatus();
}

}  // namespace kerf::batch
