#include "core/onnx/ops/infer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/input_dims.h"
#include "core/onnx/ops/control_flow.h"
#include "core/onnx/ops/placement.h"
#include "core/onnx/ops/rules.h"
#include "core/onnx/ops/schemas.h"

namespace kerf::onnx_ops {
namespace {

// Returns whether the rule ran to its end.
bool Attempt(const std::function<void()>& rule) {
  try {
    rule();
    return true;
  } catch (const NotKnown&) {
    return false;
  } catch (const std::out_of_range&) {
    return false;
  }
}

bool HasUnknownSize(const Fact& fact) {
  return !fact.type.dims || std::ranges::any_of(*fact.type.dims, &Dim::is_unknown);
}

class Inference {
 public:
  Inference(const Graph& top, std::span<const Backend* const> backends,
            const InferenceOptions& options)
      : top_(top), schemas_(top, backends, options) {
    symbols_.prefix = options.symbol_prefix;
  }

  // `gaps` may be null.
  Facts Expect(std::span<const OnnxType> types, std::span<const OnnxType> declared,
               ShapeGaps* gaps) {
    Facts inputs;
    std::set<std::string> seen;
    for (const OnnxType& type : types) {
      inputs.push_back({type});
      for (const Dim& dim : type.dims.value_or(Shape())) {
        if (!dim.is_constant() && !seen.insert(dim.ToString()).second)
          symbols_.shared.insert(dim.ToString());
      }
    }
    return Run(top_, inputs, declared, 0, gaps);
  }

  // From what ONNX Runtime checks of the inputs, and nothing else that the model declares.
  Facts Prove(std::span<const OnnxType> declared) {
    symbols_.proving = true;
    Facts inputs;
    for (const ValueId id : top_.inputs()) {
      Value input = top_.value(id);
      if (input.type) {
        input.type->ranked &= !input.type->dims.empty();
        for (Dim& dim : input.type->dims) {
          if (symbols_.shared.contains(dim.ToString())) dim = symbols_.Fresh(dim.bound());
        }
      }
      inputs.push_back({OnnxType::Of(input)});
    }
    return Run(top_, inputs, declared, 0, nullptr);
  }

  void Tell(std::map<ValueId, Shape> shapes) { told_ = std::move(shapes); }

  // The first error of a backend that could not be asked.
  const absl::Status& status() const { return status_; }

 private:
  // Returns the facts by value. `gaps` may be null.
  Facts Run(const Graph& graph, const Facts& inputs, std::span<const OnnxType> declared, int depth,
            ShapeGaps* gaps) {
    Facts facts(graph.values().size());
    for (size_t i = 0; i < inputs.size(); ++i) facts[graph.inputs()[i]] = inputs[i];
    for (const ValueId id : graph.weights()) {
      const Value& weight = graph.value(id);
      facts[id] = weight.contents ? Fact::Of(*weight.contents) : Fact{OnnxType::Of(weight)};
    }
    for (NodeId id = 0; id < graph.node_count(); ++id) {
      const Node& node = graph.node(id);
      Facts operands;
      for (const ValueId input : node.inputs)
        operands.push_back(input == kNoValue ? Fact() : facts[input]);
      absl::StatusOr<Facts> results = InferOp(graph, node, operands, depth);
      if (!absl::IsUnimplemented(results.status())) status_.Update(results.status());
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const ValueId output = node.outputs[i];
        if (graph.value(output).role == Value::Role::kOmitted) continue;
        facts[output] = results.ok() ? std::move((*results)[i]) : Fact();
        TakeTold(graph, output, facts[output]);
        Complete(facts[output], declared[output]);
      }
      if (results.ok()) FollowElements(node, operands, facts);
      if (gaps != nullptr) NoteGaps(graph, id, results.status(), facts, *gaps);
    }
    return facts;
  }

  void TakeTold(const Graph& graph, ValueId id, Fact& fact) const {
    const auto told = told_.find(id);
    if (told != told_.end() && &graph == &top_) fact.type.dims = told->second;
  }

  absl::StatusOr<Facts> InferOp(const Graph& graph, const Node& node, const Facts& inputs,
                                int depth) {
    if (node.outputs.size() == 1) {
      if (const Tensor* constant = ConstantOf(graph, node.outputs[0]))
        return Facts{Fact::Of(*constant)};
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.inputs[i] == kNoValue || inputs[i].type.is_known()) continue;
      return Unsupported("the type of %s is not known", Quote(graph.value(node.inputs[i]).name));
    }
    Facts outputs(node.outputs.size());
    const Op op(node, OpsetOf(node), inputs, outputs, symbols_);
    const auto infer_body = [&](const Graph& body, const Facts& given) {
      return RunBody(body, given, depth + 1);
    };
    if (!node.bodies.empty() && Attempt([&] { InferControlFlow(op, depth, infer_body); }))
      return outputs;
    KERF_ASSIGN_OR_RETURN(outputs, schemas_.Infer(graph, node, inputs));
    Apply(ShapeRules(), op);
    if (MonotoneInputs(node) > 0 && std::ranges::any_of(outputs, HasUnknownSize))
      BoundByLargest(graph, op, inputs);
    if (symbols_.proving) Apply(DoubtRules(), op);
    return outputs;
  }

  Facts RunBody(const Graph& body, const Facts& inputs, int depth) {
    // A body's declarations are often wrong about sizes, which ONNX Runtime lets pass.
    std::vector<OnnxType> declared;
    for (const Value& value : body.values()) {
      declared.push_back(OnnxType::Of(value));
      declared.back().dims.reset();
    }
    const Facts facts = Run(body, inputs, declared, depth, nullptr);
    Facts outputs;
    for (const ValueId id : body.outputs()) outputs.push_back(facts[id]);
    return outputs;
  }

  int64_t OpsetOf(const Node& node) const {
    const auto found = top_.opsets().find(node.domain);
    return found == top_.opsets().end() ? 0 : found->second;
  }

  static void Apply(const Rules& rules, const Op& op) {
    const auto rule = rules.find(op.node().op);
    if (op.node().domain.empty() && rule != rules.end()) Attempt([&] { rule->second(op); });
  }

  void BoundByLargest(const Graph& graph, const Op& op, Facts inputs) {
    for (Fact& input :
         std::span(inputs).first(std::min(MonotoneInputs(op.node()), inputs.size()))) {
      if (!input.type.dims) continue;
      for (Dim& dim : *input.type.dims) dim = dim.bound() == kUnbounded ? dim : dim.bound();
    }
    const absl::StatusOr<Facts> largest = schemas_.Infer(graph, op.node(), inputs);
    if (!largest.ok()) return;
    for (size_t i = 0; i < largest->size(); ++i) {
      Attempt([&] {
        Shape dims = Op::Known((*largest)[i].type.dims);
        for (Dim& dim : dims)
          dim = dim.is_constant() ? symbols_.Fresh(dim.bound()) : Dim::Unknown();
        op.Refine(dims, i);
      });
    }
  }

  // Falls back on the declaration, and gives each size of a tensor that is still unknown a symbol.
  void Complete(Fact& fact, const OnnxType& declared) {
    OnnxType& type = fact.type;
    const bool proving = symbols_.proving;
    if (!type.is_known()) type = proving ? OnnxType{declared.dtype, declared.opaque} : declared;
    const Shape claimed = declared.dims.value_or(Shape());
    const auto is_named = [](const Dim& dim) {
      return dim.ToString().starts_with(kNamedSymbolPrefix);
    };
    if (!proving && !type.dims && std::ranges::any_of(claimed, is_named))
      type.dims = Shape(claimed.size(), Dim::Unknown());
    if (type.dims && type.dims->size() > kMaxRank) fact = {{type.dtype, type.opaque}};
    if (!type.dims || !type.dtype) return;
    for (size_t axis = 0; axis < type.dims->size(); ++axis) {
      Dim& dim = (*type.dims)[axis];
      if (dim.is_unknown() || dim.offset() < 0) dim = symbols_.Fresh(kUnbounded);
      if (dim.bound() == kUnbounded && claimed.size() == type.dims->size() &&
          is_named(claimed[axis]))
        dim = proving ? symbols_.Fresh(claimed[axis].bound()) : claimed[axis];
    }
  }

  void FollowElements(const Node& node, const Facts& inputs, Facts& facts) {
    const bool informed =
        IsOneOf(node, {"Shape", "Size"}) ||
        std::ranges::any_of(inputs, [](const Fact& input) { return input.numbers.has_value(); });
    if (!informed || node.outputs.empty() || !facts[node.outputs[0]].count()) return;
    Facts outputs;
    for (const ValueId id : node.outputs) outputs.push_back(facts[id]);
    Apply(ElementRules(), Op(node, OpsetOf(node), inputs, outputs, symbols_));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::optional<Numbers>& numbers = outputs[i].numbers;
      if (numbers && outputs[i].count() == std::ssize(*numbers))
        facts[node.outputs[i]].numbers = numbers;
    }
  }

  static void NoteGaps(const Graph& graph, NodeId id, const absl::Status& status,
                       const Facts& facts, ShapeGaps& gaps) {
    const Node& node = graph.node(id);
    std::string cause = absl::StrCat(
        Describe(node), ": ", status.ok() ? "its type cannot be inferred" : status.message());
    gaps.of_node[id] = status.message();
    for (const ValueId input : node.reads()) {
      if (facts[input].type.is_known()) continue;
      cause = gaps.of_value[input];
      absl::StrAppend(&gaps.of_node[id], ": ", cause);
      break;
    }
    for (const ValueId output : node.outputs)
      gaps.of_value[output] = facts[output].type.is_known() ? "" : cause;
  }

  const Graph& top_;
  Schemas schemas_;
  Symbols symbols_;
  std::map<ValueId, Shape> told_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<ShapeGaps> InferShapes(Graph& graph, std::span<const OnnxType> declared,
                                      std::span<const Backend* const> backends,
                                      const InferenceOptions& options) {
  ShapeGaps gaps{std::vector<std::string>(graph.nodes().size()),
                 std::vector<std::string>(graph.values().size())};
  std::vector<OnnxType> inputs;
  for (const ValueId id : graph.inputs()) {
    inputs.push_back(OnnxType::Of(graph.value(id)));
    if (!graph.value(id).has_type())
      gaps.of_value[id] = absl::StrCat("input ", Quote(graph.value(id).name), " has no type");
  }
  Inference inference(graph, backends, options);
  const Facts expected = inference.Expect(inputs, declared, &gaps);
  const Facts proven = inference.Prove(declared);
  KERF_RETURN_IF_ERROR(inference.status());
  for (const Node& node : graph.nodes()) {
    for (const ValueId id : node.outputs) {
      Value& value = graph.value(id);
      expected[id].type.AssignTo(value);
      const std::optional<Shape>& dims = proven[id].type.dims;
      if (!value.type || dims == expected[id].type.dims) continue;
      value.proven =
          std::make_shared<TensorType>(value.type->dtype, dims.value_or(Shape()), dims.has_value());
    }
  }
  return gaps;
}

absl::StatusOr<Facts> ExpectFacts(const Graph& graph, std::span<const OnnxType> inputs,
                                  std::map<ValueId, Shape> known,
                                  std::span<const Backend* const> backends,
                                  const InferenceOptions& options) {
  Inference inference(graph, backends, options);
  inference.Tell(std::move(known));
  Facts facts = inference.Expect(inputs, std::vector<OnnxType>(graph.values().size()), nullptr);
  KERF_RETURN_IF_ERROR(inference.status());
  return facts;
}

}  // namespace kerf::onnx_ops
