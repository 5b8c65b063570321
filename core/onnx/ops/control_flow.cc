#include "core/onnx/ops/control_flow.h"

#include <algorithm>

#include "core/onnx/ops/placement.h"

namespace kerf::onnx_ops {
namespace {

// A body is inferred until its shapes settle, so nested loops multiply the work. Past this depth
// the carried values start without shapes, and one round is enough.
constexpr int kMaxDepthWithRounds = 3;

class Body {
 public:
  Body(const Op& op, const std::string& name, const InferBody& infer)
      : op_(op), graph_(*op.node().bodies.at(name)), infer_(infer) {}

  const Graph& graph() const { return graph_; }

  Facts Run(Facts inputs) const {
    for (size_t i = op_.num_inputs() - op_.node().captures; i < op_.num_inputs(); ++i)
      inputs.push_back(op_.in(i));
    Op::Require(inputs.size() == graph_.inputs().size());
    return infer_(graph_, inputs);
  }

  // Widens the `count` inputs from `first_input` until they also describe the outputs from
  // `first_output`, which take their place in the next round. Returns the outputs, with those
  // widened too.
  Facts Settle(Facts inputs, size_t first_input, size_t first_output, size_t count,
               int depth) const {
    std::vector<Dim> widened;
    for (int round = depth < kMaxDepthWithRounds ? 0 : 3;; ++round) {
      for (size_t i = 0; i < count; ++i) {
        Fact& carried = inputs.at(first_input + i) = {inputs.at(first_input + i).type};
        if (round >= 3) carried.type.dims.reset();
      }
      Facts outputs = Run(inputs);
      bool settled = true;
      for (size_t i = 0; i < count; ++i) {
        OnnxType& before = inputs[first_input + i].type;
        Fact& after = outputs.at(first_output + i);
        settled = !Widen(before.dims, after.type.dims, widened) && settled;
        after = {{after.type.dtype, after.type.opaque, before.dims}};
      }
      if (settled) return outputs;
    }
  }

 private:
  // Returns whether `dims` had to change to describe `other` too.
  bool Widen(std::optional<Shape>& dims, const std::optional<Shape>& other,
             std::vector<Dim>& widened) const {
    if (!dims) return false;
    if (!other || other->size() != dims->size()) {
      dims.reset();
      return true;
    }
    bool changed = false;
    for (size_t axis = 0; axis < dims->size(); ++axis) {
      Dim& dim = (*dims)[axis];
      if (dim == (*other)[axis] || dim.is_unknown() || std::ranges::count(widened, dim) > 0)
        continue;
      dim = widened.emplace_back(op_.symbols().Fresh(kUnbounded));
      changed = true;
    }
    return changed;
  }

  const Op& op_;
  const Graph& graph_;
  const InferBody& infer_;
};

Fact EitherOf(const Op& op, const Fact& a, const Fact& b) {
  Fact either{a.type.is_known() ? a.type : b.type};
  either.type.dims.reset();
  if (!a.type.dims || !b.type.dims || a.type.dims->size() != b.type.dims->size()) return either;
  Shape& dims = either.type.dims.emplace(*a.type.dims);
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const Dim& other = (*b.type.dims)[axis];
    if (dims[axis] != other)
      dims[axis] = op.symbols().Fresh(std::max(dims[axis].bound(), other.bound()));
  }
  return either;
}

void If(const Op& op, const InferBody& infer) {
  const std::optional<Numbers>& condition = op.in(0).numbers;
  const std::optional<int64_t> taken = condition ? condition->at(0).constant() : std::nullopt;
  const Facts first = Body(op, taken == 0 ? "else_branch" : "then_branch", infer).Run({});
  const Facts second = taken ? Facts() : Body(op, "else_branch", infer).Run({});
  for (size_t i = 0; i < op.num_outputs(); ++i)
    op.out(i) = taken ? first.at(i) : EitherOf(op, first.at(i), second.at(i));
}

// The rounds' values, stacked. If there are none, sizes that the body does not declare may be 0.
Fact Stacked(const Op& op, const Fact& round, const Value& declared, const Dim& rounds,
             int64_t axis) {
  Fact stack{round.type};
  if (!stack.type.dims) return stack;
  Shape& dims = *stack.type.dims;
  for (size_t i = 0; i < dims.size(); ++i) {
    const bool fixed =
        declared.type && i < declared.type->dims.size() && declared.type->dims[i] == dims[i];
    if (!fixed) dims[i] = op.symbols().Fresh(dims[i].bound());
  }
  dims.insert(dims.begin() + Op::Axis(axis, std::ssize(dims) + 1), rounds);
  return stack;
}

void Loop(const Op& op, int depth, const InferBody& infer) {
  const Body body(op, "body", infer);
  const Graph& graph = body.graph();
  const size_t given = op.num_inputs() - op.node().captures;
  Op::Require(given >= 2);
  const int64_t most = op.has(0) && op.in(0).numbers ? op.numbers(0).at(0).bound() : kUnbounded;
  // The counter and the condition are scalars, unless the body declares them as lists of one.
  const auto single = [&](size_t input, DType dtype) {
    const std::optional<TensorType>& declared = graph.value(graph.inputs().at(input)).type;
    return Fact{{.dtype = dtype, .dims = Shape(declared ? declared->dims.size() : 0, 1)}};
  };
  Facts inputs = {single(0, DType::kInt64), single(1, DType::kBool)};
  inputs[0].numbers = {Number(op.symbols().Fresh(most == kUnbounded ? most : most - 1))};
  for (size_t i = 2; i < given; ++i) inputs.push_back(op.in(i));
  const size_t carried = given - 2;
  const Facts outputs = body.Settle(inputs, 2, 1, carried, depth);
  const Dim rounds = op.symbols().Fresh(most);
  for (size_t i = 0; i < op.num_outputs(); ++i) {
    const Fact& round = outputs.at(i + 1);
    op.out(i) =
        i < carried ? round : Stacked(op, round, graph.value(graph.outputs()[i + 1]), rounds, 0);
  }
}

void Scan(const Op& op, int depth, const InferBody& infer) {
  const Body body(op, "body", infer);
  const int64_t given = static_cast<int64_t>(op.num_inputs()) - op.node().captures;
  const int64_t scanned = op.Int("num_scan_inputs", 0);
  Op::Require(op.opset() >= 9 && scanned > 0 && scanned <= given);
  const size_t carried = given - scanned;
  const Ints input_axes = AttrOf(op.node(), "scan_input_axes", Ints(scanned));
  const Ints output_axes = AttrOf(op.node(), "scan_output_axes", Ints(op.num_outputs()));
  Facts inputs;
  Dim rounds = Dim::Unknown();
  for (size_t i = 0; std::cmp_less(i, given); ++i) {
    std::optional<Shape>& dims = inputs.emplace_back(op.in(i).type).type.dims;
    if (i < carried || !dims) continue;
    const auto axis = dims->begin() + Op::Axis(input_axes.at(i - carried), std::ssize(*dims));
    rounds = *axis;
    dims->erase(axis);
  }
  const Facts outputs = body.Settle(inputs, 0, 0, carried, depth);
  for (size_t i = 0; i < op.num_outputs(); ++i) {
    const Value& declared = body.graph().value(body.graph().outputs().at(i));
    op.out(i) = i < carried
                    ? outputs[i]
                    : Stacked(op, outputs[i], declared, rounds, output_axes.at(i - carried));
  }
}

}  // namespace

void InferControlFlow(const Op& op, int depth, const InferBody& infer_body) {
  Op::Require(IsOneOf(op.node(), {"If", "Loop", "Scan"}));
  if (op.node().op == "If") If(op, infer_body);
  if (op.node().op == "Loop") Loop(op, depth, infer_body);
  if (op.node().op == "Scan") Scan(op, depth, infer_body);
}

}  // namespace kerf::onnx_ops
