#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"
#include "base/name_pool.h"
#include "base/scoped_message.h"
#include "core/onnx/model.h"
#include "core/onnx/tensors.h"
#include "core/onnx/types.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

constexpr int kIrVersion = 8;

using Names = std::vector<std::string_view>;  // By value.

// ONNX wants names distinct across scopes, so the values of bodies get new ones.
class GraphWriter {
 public:
  void WriteMain(const Graph& graph, onnx::GraphProto& out) {
    const bool nested =
        std::ranges::any_of(graph.nodes(), [](const Node& node) { return !node.bodies.empty(); });
    Names names;
    names.reserve(graph.values().size());
    for (const Value& value : graph.values()) {
      names.push_back(value.name);
      if (nested) pool_.Reserve(value.name);
    }
    out.set_name("partition");
    Write(graph, names, /*captures=*/0, out);
  }

 private:
  void Write(const Graph& graph, const Names& names, int captures, onnx::GraphProto& out) {
    const auto declare = [&](ValueId id, onnx::ValueInfoProto& info) {
      info.set_name(names[id]);
      if (graph.value(id).has_type())
        WriteType(OnnxType::Of(graph.value(id)), *info.mutable_type());
    };
    for (const ValueId id : std::span(graph.inputs()).first(graph.inputs().size() - captures))
      declare(id, *out.add_input());
    for (const ValueId id : graph.weights()) declare(id, *out.add_input());
    for (const Node& node : graph.nodes()) WriteNode(graph, node, names, *out.add_node());
    for (const ValueId id : graph.outputs()) declare(id, *out.add_output());
    std::vector<bool> returned(graph.values().size());
    for (const ValueId id : graph.outputs()) returned[id] = true;
    for (ValueId id = 0; id < std::ssize(returned); ++id) {
      const Value& value = graph.value(id);
      if (value.role == Value::Role::kResult && value.type && !returned[id])
        declare(id, *out.add_value_info());
    }
  }

  void WriteNode(const Graph& graph, const Node& node, const Names& names, onnx::NodeProto& out) {
    out.set_op_type(node.op);
    if (!node.name.empty()) out.set_name(node.name);
    if (!node.domain.empty()) out.set_domain(node.domain);
    const std::span inputs(node.inputs);
    for (const ValueId id : inputs.first(inputs.size() - node.captures))
      out.add_input(id == kNoValue ? "" : names[id]);
    for (const ValueId id : node.outputs)
      out.add_output(graph.value(id).role == Value::Role::kOmitted ? "" : names[id]);
    for (const auto& [name, attr] : node.attrs) WriteAttr(name, attr, *out.add_attribute());
    for (const auto& [name, body] : node.bodies) {
      std::vector<std::string> taken;
      for (const Value& value : body->values()) taken.push_back(pool_.Take(value.name));
      Names inner(taken.begin(), taken.end());
      for (int i = 0; i < node.captures; ++i) {
        inner[std::span(body->inputs()).last(node.captures)[i]] =
            names[inputs.last(node.captures)[i]];
      }
      onnx::AttributeProto& attribute = *out.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      attribute.mutable_g()->set_name(name);
      Write(*body, inner, node.captures, *attribute.mutable_g());
    }
  }

  NamePool pool_;
};

}  // namespace

void WriteAttr(const std::string& name, const Attr& attr, onnx::AttributeProto& out) {
  using Proto = onnx::AttributeProto;
  const auto write = absl::Overload{
      [&](int64_t number) {
        out.set_i(number);
        return Proto::INT;
      },
      [&](float number) {
        out.set_f(number);
        return Proto::FLOAT;
      },
      [&](const std::string& text) {
        out.set_s(text);
        return Proto::STRING;
      },
      [&](const std::vector<int64_t>& list) {
        out.mutable_ints()->Assign(list.begin(), list.end());
        return Proto::INTS;
      },
      [&](const std::vector<float>& list) {
        out.mutable_floats()->Assign(list.begin(), list.end());
        return Proto::FLOATS;
      },
      [&](const std::vector<std::string>& list) {
        out.mutable_strings()->Assign(list.begin(), list.end());
        return Proto::STRINGS;
      },
      [&](const Tensor& tensor) {
        WriteTensor(tensor, *out.mutable_t());
        // Inference for some of ONNX Runtime's own ops reads int32_data without looking.
        if (tensor.dtype == DType::kInt32 && tensor.bytes.size() == sizeof(int32_t)) {
          out.mutable_t()->clear_raw_data();
          out.mutable_t()->add_int32_data(tensor.Elements<int32_t>()[0]);
        }
        return Proto::TENSOR;
      },
      [&](const OpaqueAttr& opaque) {
        return out.ParseFromString(opaque.bytes) ? out.type() : Proto::UNDEFINED;
      },
  };
  out.set_type(std::visit(write, attr));
  out.set_name(name);
}

std::string WriteOnnx(const Graph& graph) {
  ScopedMessage<onnx::ModelProto> scoped;
  onnx::ModelProto& model = *scoped;
  model.set_ir_version(kIrVersion);
  model.set_producer_name("kerf");
  for (const auto& [domain, version] : graph.opsets()) {
    onnx::OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }
  GraphWriter().WriteMain(graph, *model.mutable_graph());

  const auto note = [&](std::string_view prefix, std::string_view name, std::string value) {
    onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(absl::StrCat(prefix, name));
    entry.set_value(std::move(value));
  };
  for (const auto& [symbol, bound] : graph.Symbols())
    note(kBoundKeyPrefix, symbol, absl::StrCat(bound));
  for (const ValueId id : graph.weights()) {
    const Value& weight = graph.value(id);
    note(kWeightKeyPrefix, weight.name,
         weight.precision == Precision::kFloat32 ? "" : std::string(Info(weight.precision).name));
  }
  return model.SerializeAsString();
}

}  // namespace kerf
