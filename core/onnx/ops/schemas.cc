#include "core/onnx/ops/schemas.h"

#include <algorithm>
#include <deque>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/model.h"
#include "core/onnx/ops/placement.h"
#include "core/onnx/tensors.h"
#include "onnx/defs/schema.h"

namespace kerf::onnx_ops {
namespace {

// Finds the inputs' sizes again by the names that WriteType gives them.
DimNames NamesOfSizes(std::span<const Fact> inputs) {
  absl::flat_hash_map<std::string, Dim> sizes;
  for (const Fact& input : inputs) {
    for (const Dim& dim : input.type.dims.value_or(Shape())) {
      if (!dim.is_constant()) sizes.emplace(dim.ToString(), dim);
    }
  }
  return [sizes = std::move(sizes)](const std::string& name) {
    const auto found = sizes.find(name);
    return found == sizes.end() ? Dim::Unknown() : found->second;
  };
}

class Context final : public onnx::InferenceContext {
 public:
  Context(const Graph& graph, const Node& node, std::span<const Fact> inputs)
      : inputs_(inputs), input_types_(inputs.size()), output_types_(node.outputs.size()) {
    proto_.set_op_type(node.op);
    for (size_t i = 0; i < inputs.size(); ++i) {
      proto_.add_input(node.inputs[i] == kNoValue ? "" : "input");
      if (node.inputs[i] != kNoValue) WriteType(inputs[i].type, input_types_[i]);
    }
    for (const ValueId id : node.outputs) proto_.add_output(graph.value(id).name);
    for (const auto& [name, attr] : node.attrs) WriteAttr(name, attr, *proto_.add_attribute());
  }

  const onnx::NodeProto& proto() const { return proto_; }
  const std::vector<onnx::TypeProto>& output_types() const { return output_types_; }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const auto found = std::ranges::find(proto_.attribute(), name, &onnx::AttributeProto::name);
    return found == proto_.attribute().end() ? nullptr : &*found;
  }
  size_t getNumInputs() const override { return inputs_.size(); }
  const onnx::TypeProto* getInputType(size_t index) const override {
    const onnx::TypeProto& type = input_types_.at(index);
    return proto_.input(static_cast<int>(index)).empty() ? nullptr : &type;
  }
  const onnx::TensorProto* getInputData(size_t index) const override {
    const std::optional<Tensor> constant =
        getInputType(index) == nullptr ? std::nullopt : inputs_[index].AsConstant();
    if (!constant) return nullptr;
    WriteTensor(*constant, data_.emplace_back());
    return &data_.back();
  }
  size_t getNumOutputs() const override { return output_types_.size(); }
  onnx::TypeProto* getOutputType(size_t index) override { return &output_types_.at(index); }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& /*name*/) override {
    return nullptr;
  }
  const onnx::SparseTensorProto* getInputSparseData(size_t /*index*/) const override {
    return nullptr;
  }
  const onnx::TensorShapeProto* getSymbolicInput(size_t /*index*/) const override {
    return nullptr;
  }

 private:
  std::span<const Fact> inputs_;
  onnx::NodeProto proto_;
  std::vector<onnx::TypeProto> input_types_;
  std::vector<onnx::TypeProto> output_types_;
  mutable std::deque<onnx::TensorProto> data_;
};

absl::StatusOr<Facts> AskLibonnx(const onnx::OpSchema& schema, const Graph& graph, const Node& node,
                                 std::span<const Fact> inputs) {
  Context context(graph, node, inputs);
  try {
    // The inference functions take for granted what this checks.
    schema.Verify(context.proto());
    schema.GetTypeAndShapeInferenceFunction()(context);
    schema.CheckInputOutputType(context);
  } catch (const std::exception& error) {
    return Unsupported("ONNX's inference refuses it: %s", Printable(error.what()));
  }
  const DimNames names = NamesOfSizes(inputs);
  Facts outputs;
  for (const onnx::TypeProto& type : context.output_types())
    outputs.push_back({ReadType(type, names)});
  return outputs;
}

// Inference functions, libonnx's and ONNX Runtime's alike, divide by these without looking.
absl::Status CheckDivisors(const Node& node, std::span<const Fact> inputs) {
  if (node.outputs.empty()) return Unsupported("it has no outputs");
  for (const auto& [name, attr] : node.attrs) {
    const bool counts = name.ends_with("num_heads") || name == "strides" || name == "dilations" ||
                        name == "blocksize" || name == "group" || name == "num_outputs" ||
                        name == "block_shape";
    const auto usable = [](int64_t count) { return count > 0 && count <= INT32_MAX; };
    if (counts && !(usable(AttrOf<int64_t>(node, name, 1)) &&
                    std::ranges::all_of(AttrOf(node, name, Ints()), usable))) {
      return Unsupported("its attribute %s is out of range", Quote(name));
    }
  }
  if (node.op != "SplitToSequence" || inputs.size() < 2 || inputs[1].type.dims != Shape())
    return absl::OkStatus();
  const Number size = inputs[1].numbers.value_or(Numbers(1)).at(0);
  return size.most() > 0 ? absl::OkStatus() : Unsupported("it splits into parts of no size");
}

// The op alone, with outputs that have no types.
std::string Question(const Graph& top, const Graph& graph, const Node& node,
                     std::span<const Fact> inputs) {
  Graph alone;
  for (const auto& [domain, version] : top.opsets()) alone.SetOpset(domain, version);
  Node copy = node;
  copy.name.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i] == kNoValue) continue;
    const std::string name = absl::StrCat("input", i);
    if (const std::optional<Tensor> constant = inputs[i].AsConstant()) {
      copy.inputs[i] =
          alone.AddNode({.op = "Constant", .attrs = {{"value", *constant}}}, {name}).outputs[0];
    } else {
      inputs[i].type.AssignTo(alone.value(copy.inputs[i] = alone.AddInput(name)));
    }
  }
  const Node& added = alone.AddNode(std::move(copy), std::vector<std::string>(node.outputs.size()));
  for (size_t i = 0; i < added.outputs.size(); ++i) {
    Value& output = alone.value(added.outputs[i]);
    output.name = absl::StrCat("output", i);
    output.role = graph.value(node.outputs[i]).role;
    if (output.role != Value::Role::kOmitted) alone.AddOutput(added.outputs[i]);
  }
  return WriteOnnx(alone);
}

}  // namespace

bool HasSchema(const std::string& domain, const std::string& op) {
  return onnx::OpSchemaRegistry::Schema(op, domain) != nullptr;
}

absl::StatusOr<Facts> Schemas::Infer(const Graph& graph, const Node& node,
                                     std::span<const Fact> inputs) {
  const auto opset = options_.opsets.find(node.domain);
  if (opset == options_.opsets.end()) return absl::UnimplementedError(node.pinned);
  if (node.pinned.empty() || IsRuntimeOp(node.domain, node.op))
    KERF_RETURN_IF_ERROR(CheckDivisors(node, inputs));
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(opset->second), node.domain);
  if (schema == nullptr || !schema->has_type_and_shape_inference_function() ||
      !node.bodies.empty()) {
    return AskBackends(graph, node, inputs);
  }
  const auto ask = [&] { return AskLibonnx(*schema, graph, node, inputs); };
  if (const absl::Status tried =
          options_.dry_run ? options_.dry_run([&] { ask().IgnoreError(); }) : absl::OkStatus();
      !tried.ok()) {
    return Within("ONNX's inference", tried);
  }
  absl::StatusOr<Facts> outputs = ask();
  if (outputs.ok()) return outputs;
  // A runtime may accept more than the standard does.
  absl::StatusOr<Facts> second_opinion = AskBackends(graph, node, inputs);
  if (!absl::IsUnimplemented(second_opinion.status())) return second_opinion;
  // What follows the op needs only its element types.
  Facts bare;
  for (const Fact& input : inputs) bare.push_back({{input.type.dtype, input.type.opaque}});
  const bool was_bare =
      std::ranges::none_of(inputs, [](const Fact& in) { return in.type.dims.has_value(); });
  if (was_bare) return outputs;
  if (absl::StatusOr<Facts> element_types = Infer(graph, node, bare); element_types.ok())
    return element_types;
  return outputs;
}

absl::StatusOr<Facts> Schemas::AskBackends(const Graph& graph, const Node& node,
                                           std::span<const Fact> inputs) {
  if (!node.pinned.empty()) return absl::UnimplementedError(node.pinned);
  const auto [entry, is_new] = answers_.try_emplace(Question(top_, graph, node, inputs),
                                                    Unsupported("ONNX does not define it"));
  absl::StatusOr<std::string>& answer = entry->second;
  for (const Backend* backend : backends_) {
    if (is_new && absl::IsUnimplemented(answer.status()))
      answer = backend->InferTypes(entry->first);
  }
  KERF_RETURN_IF_ERROR(answer.status());
  onnx::GraphProto typed;
  if (!typed.ParseFromString(*answer))
    return absl::InternalError("a backend's types are malformed");
  const DimNames names = NamesOfSizes(inputs);
  Facts outputs(node.outputs.size());
  int next = 0;
  for (size_t i = 0; i < outputs.size() && next < typed.output_size(); ++i) {
    if (graph.value(node.outputs[i]).role == Value::Role::kOmitted) continue;
    outputs[i].type = ReadType(typed.output(next++).type(), names);
  }
  return outputs;
}

}  // namespace kerf::onnx_ops
