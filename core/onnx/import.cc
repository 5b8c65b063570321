#include "core/onnx/import.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/onnx/functions.h"
#include "core/onnx/graph_reader.h"
#include "core/onnx/input_dims.h"
#include "core/onnx/scopes.h"
#include "core/onnx/string_labels.h"
#include "core/onnx/tensors.h"
#include "core/passes/check_spec.h"
#include "onnx/onnx_pb.h"

namespace kerf {
namespace {

absl::flat_hash_set<std::string_view> InitializerNames(const onnx::GraphProto& graph) {
  absl::flat_hash_set<std::string_view> names;
  for (const auto& tensor : graph.initializer()) names.insert(tensor.name());
  for (const auto& sparse : graph.sparse_initializer()) names.insert(sparse.values().name());
  return names;
}

class Importer {
 public:
  Importer(onnx::ModelProto& model, const TransformOptions& options, Analysis& analysis)
      : model_(model),
        analysis_(analysis),
        graph_(analysis.graph),
        reader_(graph_, model),
        dims_(options.spec) {}

  absl::StatusOr<OnnxImport> Import(std::span<const int> positions) && {
    const onnx::GraphProto& proto = model_.graph();
    KERF_RETURN_IF_ERROR(AddInputs(proto));
    KERF_RETURN_IF_ERROR(AddInitializers(proto));
    for (int i = 0; i < proto.node_size(); ++i) KERF_RETURN_IF_ERROR(AddOp(i, positions[i]));
    for (const onnx::ValueInfoProto& output : proto.output()) {
      KERF_ASSIGN_OR_RETURN(const ValueId id, reader_.Find(output.name()));
      graph_.AddOutput(id);
    }
    result_.declared.resize(graph_.values().size());
    for (const auto* infos : {&proto.value_info(), &proto.output()}) {
      for (const onnx::ValueInfoProto& info : *infos) {
        const absl::StatusOr<ValueId> id = reader_.Find(info.name());
        if (id.ok()) result_.declared[*id] = dims_.TypeOfResult(info);
      }
    }
    for (const onnx::ValueInfoProto& info : proto.value_info())
      result_.claims[info.name()] = dims_.ClaimOf(info);
    KERF_RETURN_IF_ERROR(dims_.Finish(analysis_.warnings));
    KERF_RETURN_IF_ERROR(CheckSpec({.weights = weights_}));
    analysis_.digests = WeightDigests(weights_);
    return std::move(result_);
  }

 private:
  absl::Status AddInputs(const onnx::GraphProto& proto) {
    const absl::flat_hash_set<std::string_view> initializers = InitializerNames(proto);
    std::vector<const onnx::ValueInfoProto*> inputs;
    for (const onnx::ValueInfoProto& input : proto.input()) {
      const bool fixed =
          model_.ir_version() < kFirstIrWithOverrides && initializers.contains(input.name());
      if (!fixed) inputs.push_back(&input);
    }
    KERF_ASSIGN_OR_RETURN(const std::vector<OnnxType> types, dims_.TypesOfInputs(inputs));
    for (size_t i = 0; i < inputs.size(); ++i)
      KERF_RETURN_IF_ERROR(AddInput(inputs[i]->name(), types[i]));
    return absl::OkStatus();
  }

  absl::Status AddInput(const std::string& name, const OnnxType& type) {
    if (type.dims && type.dims->size() > kMaxRank) {
      return Invalid("%s has %d dimensions; the limit is %d (limits.rank)", Quote(name),
                     type.dims->size(), kMaxRank);
    }
    const ValueId id = graph_.AddInput(name);
    type.AssignTo(graph_.value(id));
    return reader_.Define(id);
  }

  absl::Status AddInitializers(const onnx::GraphProto& proto) {
    std::vector<const onnx::TensorProto*> overridable;
    // Of two with one name, ONNX Runtime takes the last.
    absl::flat_hash_map<std::string_view, const onnx::TensorProto*> last;
    for (const onnx::TensorProto& tensor : proto.initializer()) last[tensor.name()] = &tensor;
    for (const onnx::TensorProto& tensor : proto.initializer()) {
      if (last[tensor.name()] != &tensor) continue;
      if (reader_.Find(tensor.name()).ok()) {
        overridable.push_back(&tensor);
      } else if (DTypeFromOnnx(tensor.data_type())) {
        KERF_RETURN_IF_ERROR(AddWeight(tensor.name(), tensor));
      } else {
        KERF_RETURN_IF_ERROR(AddHostTensor(tensor, tensor.dims()));
      }
    }
    for (const onnx::SparseTensorProto& sparse : proto.sparse_initializer()) {
      if (reader_.Find(sparse.values().name()).ok()) continue;
      KERF_RETURN_IF_ERROR(AddHostTensor(sparse.values(), sparse.dims()));
    }
    if (!proto.sparse_initializer().empty()) {
      analysis_.warnings.push_back(absl::StrCat("sparse initializers, such as ",
                                                Quote(proto.sparse_initializer(0).values().name()),
                                                ", travel dense on every run; send them as dense "
                                                "ones with a digest, as 'kerf transform' does"));
    }
    WarnOfOverridable(overridable);
    return absl::OkStatus();
  }

  absl::Status AddHostTensor(const onnx::TensorProto& values,
                             const google::protobuf::RepeatedField<int64_t>& dims) {
    onnx::TypeProto type;
    type.mutable_tensor_type()->set_elem_type(values.data_type());
    onnx::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
    for (const int64_t dim : dims) shape.add_dim()->set_dim_value(dim);
    return AddInput(values.name(),
                    ReadType(type, [](const std::string& /*name*/) { return Dim::Unknown(); }));
  }

  void WarnOfOverridable(std::span<const onnx::TensorProto* const> tensors) {
    if (tensors.empty()) return;
    Dim bytes;
    for (const onnx::TensorProto* tensor : tensors) {
      const DType dtype = DTypeFromOnnx(tensor->data_type()).value_or(DType::kUInt8);
      bytes = bytes + ByteSize(dtype, tensor->dims()).value_or(0);
    }
    analysis_.warnings.push_back(
        absl::StrFormat("the model has %s of %s, such as %s, among its inputs, where callers can "
                        "override them; they "
                        "stay in the model and travel on every run, unless --freeze-initializers "
                        "makes them weights",
                        Count(std::ssize(tensors), "initializer"), FormatBytes(bytes.bound()),
                        Quote(tensors[0]->name())));
  }

  absl::Status AddWeight(const std::string& name, const onnx::TensorProto& proto) {
    const std::optional<std::string> mark = DigestMark(proto);
    const std::optional<DType> dtype = DTypeFromOnnx(proto.data_type());
    if (!mark || !dtype) {
      KERF_ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(proto));
      return AddWeight(name, std::move(tensor));
    }
    const WeightInfo& weight = weights_.emplace_back(
        WeightInfo{name, *dtype, {proto.dims().begin(), proto.dims().end()}, Digest::Parse(*mark)});
    if (!mark->empty() && !weight.digest)
      return Invalid("weight %s has a malformed digest", Quote(name));
    return reader_.Define(
        graph_.AddWeight(name, TensorType{*dtype, {weight.dims.begin(), weight.dims.end()}}));
  }

  absl::Status AddWeight(const std::string& name, Tensor contents) {
    weights_.push_back({name, contents.dtype, contents.dims});
    const ValueId id = graph_.AddWeight(name, contents.type());
    graph_.value(id).contents = std::make_shared<Tensor>(std::move(contents));
    return reader_.Define(id);
  }

  absl::Status AddOp(int index, int position) {
    onnx::NodeProto& proto = *model_.mutable_graph()->mutable_node(index);
    const onnx::TensorProto* value = ConstantValue(proto);
    if (value != nullptr && DigestMark(*value)) {
      KERF_RETURN_IF_ERROR(AddWeight(proto.output(0), *value));
    } else {
      KERF_ASSIGN_OR_RETURN(std::optional<Tensor> constant, ReadConstantOp(proto));
      if (!constant) {
        result_.node_protos.push_back(index);
        return reader_.AddNode(proto, position);
      }
      KERF_RETURN_IF_ERROR(AddWeight(proto.output(0), *std::move(constant)));
    }
    if (analysis_.source_ops[position] == "Constant")
      analysis_.constant_ops[position] = graph_.weights().back();
    return absl::OkStatus();
  }

  onnx::ModelProto& model_;
  Analysis& analysis_;
  Graph& graph_;
  GraphReader reader_;
  InputDims dims_;
  std::vector<WeightInfo> weights_;
  OnnxImport result_;
};

}  // namespace

absl::StatusOr<OnnxImport> ImportOnnx(onnx::ModelProto& model, const TransformOptions& options,
                                      Analysis& analysis) {
  for (const onnx::NodeProto& node : model.graph().node()) {
    analysis.source_ops.push_back(node.op_type());
    analysis.source_names.push_back(node.name());
  }
  KERF_ASSIGN_OR_RETURN(std::vector<int> origins, InlineFunctions(model, options.limits));
  onnx::GraphProto& graph = *model.mutable_graph();
  HoistWeights(graph);
  std::set<std::string> labels;
  for (const int classifier : SplitOffStringLabels(graph)) {
    labels.insert(graph.node(static_cast<int>(origins.size())).output(0));
    origins.push_back(origins[classifier]);
  }
  KERF_ASSIGN_OR_RETURN(std::vector<int> positions, SortNodes(graph));
  for (int& position : positions)
    position = std::min<int>(origins[position], std::ssize(analysis.source_ops) - 1);
  if (options.freeze_initializers) {
    const absl::flat_hash_set<std::string_view> initializers = InitializerNames(graph);
    google::protobuf::erase_if(*graph.mutable_input(), [&](const auto& input) {
      return initializers.contains(input.name());
    });
  }
  KERF_ASSIGN_OR_RETURN(OnnxImport import, Importer(model, options, analysis).Import(positions));
  for (const Value& value : analysis.graph.values()) {
    if (labels.contains(value.name)) analysis.added_ops.insert(value.producer);
  }
  return import;
}

}  // namespace kerf
