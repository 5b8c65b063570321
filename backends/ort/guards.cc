#include "backends/ort/guards.h"

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/onnx/graph_reader.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "onnx/shape_inference/implementation.h"

namespace kerf::ort {
namespace {

constexpr const char* kDomain = "ai.kerf.guard";
// Both check their two inputs and pass the second on.
constexpr const char* kDivisor = "Divisor";
constexpr const char* kNotEmpty = "NotEmpty";

TensorView ViewOf(Ort::ConstValue value) {
  return {
      .dtype = DTypeFromOnnx(value.GetTensorTypeAndShapeInfo().GetElementType())
                   .value_or(DType::kFloat32),
      .bytes = {static_cast<const char*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()}};
}

bool IsInteger(DType dtype) {
  return Info(dtype).name.find("int") != std::string_view::npos && Info(dtype).bits >= 8;
}

// Whether some element has `low` in all bytes but the most significant, and `high` there.
bool Contains(const TensorView& tensor, char low, char high) {
  const std::string wanted = std::string((Info(tensor.dtype).bits / 8) - 1, low) + high;
  for (size_t at = 0; at < tensor.bytes.size(); at += wanted.size()) {
    if (tensor.bytes.substr(at, wanted.size()) == wanted) return true;
  }
  return false;
}

bool HasZero(const TensorView& tensor) { return Contains(tensor, '\0', '\0'); }
bool HasMinusOne(const TensorView& tensor) { return Contains(tensor, '\xFF', '\xFF'); }

const char* CheckDivisor(const TensorView& dividend, const TensorView& divisor) {
  if (dividend.bytes.empty()) return nullptr;
  if (HasZero(divisor)) return "an integer is divided by zero";
  const bool traps = divisor.dtype == DType::kInt32 || divisor.dtype == DType::kInt64;
  return traps && HasMinusOne(divisor) && Contains(dividend, '\0', '\x80')
             ? "an integer division may overflow"
             : nullptr;
}

const char* CheckNotEmpty(const TensorView& subject, const TensorView& /*passed*/) {
  return subject.bytes.empty() ? "TopK cannot take an empty tensor" : nullptr;
}

template <const char* const& kName, auto kCheck>
struct Guard : Ort::CustomOpBase<Guard<kName, kCheck>, Guard<kName, kCheck>, true> {
  // The model declares the output's type.
  Guard() {
    this->InferOutputShapeFn = [](const OrtCustomOp*, OrtShapeInferContext*) -> OrtStatus* {
      return nullptr;
    };
  }

  // NOLINTBEGIN(readability-convert-member-functions-to-static): the base calls these on an object.
  const char* GetName() const { return kName; }
  size_t GetInputTypeCount() const { return 2; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t /*index*/) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  }
  ONNXTensorElementDataType GetOutputType(size_t /*index*/) const {
    return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  }

  OrtStatus* CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* /*info*/,
                            void** kernel) const {
    *kernel = new Guard;
    return nullptr;
  }

  OrtStatus* ComputeV2(OrtKernelContext* raw) const {
    const Ort::KernelContext context(raw);
    const Ort::ConstValue passed = context.GetInput(1);
    if (const char* problem = kCheck(ViewOf(context.GetInput(0)), ViewOf(passed))) {
      return Ort::Status(problem, ORT_INVALID_ARGUMENT).release();
    }
    Ort::UnownedValue output = context.GetOutput(0, passed.GetTensorTypeAndShapeInfo().GetShape());
    std::ranges::copy(ViewOf(passed).bytes, static_cast<char*>(output.GetTensorMutableRawData()));
    return nullptr;
  }
  // NOLINTEND(readability-convert-member-functions-to-static)
};

class Inserter {
 public:
  // `typed` is `graph` after shape inference.
  void Visit(onnx::GraphProto& graph, const onnx::GraphProto& typed) {
    for (const auto* infos : {&typed.input(), &typed.value_info(), &typed.output()}) {
      for (const onnx::ValueInfoProto& info : *infos)
        dtypes_[info.name()] = info.type().tensor_type().elem_type();
    }
    int index = 0;
    for (onnx::NodeProto& node : std::exchange(*graph.mutable_node(), {})) {
      const std::vector<const onnx::GraphProto*> typed_subgraphs = SubgraphsOf(typed.node(index++));
      for (size_t i = 0; i < typed_subgraphs.size(); ++i)
        Visit(*SubgraphsOf(node)[i], *typed_subgraphs[i]);
      NoteIfHarmless(node);
      if (node.domain().empty() && !node.input().empty()) Protect(node, graph);
      *graph.add_node() = std::move(node);
    }
  }

  int count() const { return count_; }

 private:
  void NoteIfHarmless(const onnx::NodeProto& node) {
    const std::optional<Tensor> constant = ReadConstantOp(node).value_or(std::nullopt);
    if (!constant || !IsInteger(constant->dtype)) return;
    const TensorView view{.dtype = constant->dtype, .bytes = constant->bytes};
    if (!HasZero(view) && !HasMinusOne(view)) harmless_.insert(node.output(0));
  }

  void Protect(onnx::NodeProto& node, onnx::GraphProto& graph) {
    const std::string& last = *node.input().rbegin();
    const bool divides = node.op_type() == "Div" || node.op_type() == "Mod";
    int code = dtypes_[last];
    if (code == 0)
      code = divides ? dtypes_[node.input(0)] : (node.input_size() - 1) * onnx::TensorProto::INT64;
    const std::optional<DType> dtype = DTypeFromOnnx(code);
    if (!dtype ||
        (divides ? !IsInteger(*dtype) || harmless_.contains(last) : node.op_type() != "TopK"))
      return;
    onnx::NodeProto& guard = *graph.add_node();
    guard.set_domain(kDomain);
    guard.set_op_type(divides ? kDivisor : kNotEmpty);
    guard.add_input(node.input(0));
    guard.add_input(last);
    guard.add_output(absl::StrCat("kerf.guarded.", count_++));
    onnx::ValueInfoProto& info = *graph.add_value_info();
    info.set_name(guard.output(0));
    info.mutable_type()->mutable_tensor_type()->set_elem_type(code);
    *node.mutable_input()->rbegin() = guard.output(0);
  }

  // kerf writes names that are distinct across scopes.
  absl::flat_hash_map<std::string, int> dtypes_;
  std::set<std::string> harmless_;
  int count_ = 0;
};

bool MayNeedGuards(const onnx::GraphProto& graph) {
  return std::ranges::any_of(graph.node(), [](const onnx::NodeProto& node) {
    return node.op_type() == "Div" || node.op_type() == "Mod" || node.op_type() == "TopK" ||
           std::ranges::any_of(SubgraphsOf(node),
                               [](const onnx::GraphProto* inner) { return MayNeedGuards(*inner); });
  });
}

}  // namespace

void AddGuards(onnx::ModelProto& model) {
  if (!MayNeedGuards(model.graph())) return;
  onnx::ModelProto typed = model;
  try {
    onnx::shape_inference::InferShapes(typed);
  } catch (const std::exception&) {
    typed = model;  // ONNX Runtime is more lenient, and the declared types remain.
  }
  Inserter inserter;
  inserter.Visit(*model.mutable_graph(), typed.graph());
  if (inserter.count() == 0) return;
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain(kDomain);
  opset.set_version(1);
}

OrtCustomOpDomain* GuardDomain() {
  static auto* const kGuards = [] {
    auto* domain = new Ort::CustomOpDomain(kDomain);
    domain->Add(new Guard<kDivisor, CheckDivisor>);
    domain->Add(new Guard<kNotEmpty, CheckNotEmpty>);
    return domain;
  }();
  return *kGuards;
}

}  // namespace kerf::ort
