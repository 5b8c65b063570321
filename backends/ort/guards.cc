#include "backends/ort/guards.h"

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/onnx/graph_reader.h"
#include "core/onnx/model.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "onnx/shape_inference/implementation.h"

namespace kerf::ort {
namespace {

constexpr const char* kDomain = "ai.kerf.guard";
constexpr const char* kParameter = "parameter";
// Each checks its two inputs and passes the second on. It refuses only what would crash its op.
constexpr const char* kDivisor = "Divisor";
constexpr const char* kTopKRows = "TopKRows";

struct Operand {
  static Operand Of(Ort::ConstValue value) {
    const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    return {DTypeFromOnnx(info.GetElementType()).value_or(DType::kFloat32),
            info.GetShape(),
            {static_cast<const char*>(value.GetTensorRawData()), value.GetTensorSizeInBytes()}};
  }

  size_t width() const { return Info(dtype).bits / 8; }
  std::string_view At(size_t index) const { return bytes.substr(index * width(), width()); }
  // The element with `low` in all bytes but the most significant, and `high` there.
  std::string Element(char low, char high) const { return std::string(width() - 1, low) + high; }

  DType dtype;
  std::vector<int64_t> dims;
  std::string_view bytes;
};

bool IsInteger(DType dtype) {
  return Info(dtype).name.find("int") != std::string_view::npos && Info(dtype).bits >= 8;
}

bool Contains(const Operand& tensor, std::string_view element) {
  for (size_t i = 0; i * tensor.width() < tensor.bytes.size(); ++i) {
    if (tensor.At(i) == element) return true;
  }
  return false;
}

bool HasZero(const Operand& tensor) { return Contains(tensor, tensor.Element('\0', '\0')); }
bool HasMinusOne(const Operand& tensor) { return Contains(tensor, tensor.Element('\xFF', '\xFF')); }

// The places of the elements that equal `element`, along the axes that neither tensor broadcasts.
std::set<size_t> SharedPlaces(const Operand& tensor, const Operand& other,
                              std::string_view element) {
  std::set<size_t> places;
  for (size_t i = 0; i * tensor.width() < tensor.bytes.size(); ++i) {
    if (tensor.At(i) != element) continue;
    size_t place = 0;
    size_t rest = i;
    for (auto size = tensor.dims.rbegin(), twin = other.dims.rbegin();
         size != tensor.dims.rend() && twin != other.dims.rend(); rest /= *size++, ++twin) {
      if (*size == *twin) place = (place * *size) + (rest % *size);
    }
    places.insert(place);
  }
  return places;
}

// With `traps`, the op also crashes where the least integer meets -1.
const char* CheckDivisor(const Operand& dividend, const Operand& divisor, int64_t traps) {
  if (dividend.bytes.empty()) return nullptr;
  if (HasZero(divisor)) return "an integer is divided by zero";
  if (traps == 0 || !HasMinusOne(divisor)) return nullptr;
  const std::set<size_t> least = SharedPlaces(dividend, divisor, dividend.Element('\0', '\x80'));
  const std::set<size_t> minus_one =
      SharedPlaces(divisor, dividend, divisor.Element('\xFF', '\xFF'));
  return std::ranges::any_of(least, [&](size_t place) { return minus_one.contains(place); })
             ? "an integer division overflows"
             : nullptr;
}

// TopK divides by the number of rows before its axis, unless k is 0. Before opset 10, k is an
// attribute that cannot be, and `k` is the data again.
const char* CheckTopKRows(const Operand& data, const Operand& k, int64_t axis) {
  if (axis < 0) axis += std::ssize(data.dims);
  if (axis < 0 || axis >= std::ssize(data.dims) || (!k.bytes.empty() && HasZero(k))) return nullptr;
  return std::ranges::count(std::span(data.dims).first(axis), 0) > 0
             ? "TopK cannot take an empty tensor with no rows before its axis"
             : nullptr;
}

template <const char* const& kName, auto kCheck>
struct Guard : Ort::CustomOpBase<Guard<kName, kCheck>, Guard<kName, kCheck>, true> {
  // The model declares the output's type.
  explicit Guard(int64_t parameter = 0) : parameter(parameter) {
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

  OrtStatus* CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* info, void** kernel) const {
    *kernel = new Guard(Ort::ConstKernelInfo(info).GetAttribute<int64_t>(kParameter));
    return nullptr;
  }

  OrtStatus* ComputeV2(OrtKernelContext* raw) const {
    const Ort::KernelContext context(raw);
    const Operand passed = Operand::Of(context.GetInput(1));
    if (const char* problem = kCheck(Operand::Of(context.GetInput(0)), passed, parameter)) {
      return Ort::Status(problem, ORT_INVALID_ARGUMENT).release();
    }
    Ort::UnownedValue output = context.GetOutput(0, passed.dims);
    std::ranges::copy(passed.bytes, static_cast<char*>(output.GetTensorMutableRawData()));
    return nullptr;
  }
  // NOLINTEND(readability-convert-member-functions-to-static)

  int64_t parameter;
};

int64_t IntOf(const onnx::NodeProto& node, std::string_view name, int64_t fallback) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? fallback : found->i();
}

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
    const Operand view{constant->dtype, constant->dims, constant->bytes};
    if (!HasZero(view) && !HasMinusOne(view)) harmless_.insert(node.output(0));
  }

  void Protect(onnx::NodeProto& node, onnx::GraphProto& graph) {
    const std::string& last = *node.input().rbegin();
    const bool divides =
        node.op_type() == "Div" || (node.op_type() == "Mod" && IntOf(node, "fmod", 0) == 0);
    int code = dtypes_[last];
    if (code == 0)
      code = divides ? dtypes_[node.input(0)] : (node.input_size() - 1) * onnx::TensorProto::INT64;
    const std::optional<DType> dtype = DTypeFromOnnx(code);
    if (!dtype ||
        (divides ? !IsInteger(*dtype) || harmless_.contains(last) : node.op_type() != "TopK"))
      return;
    onnx::NodeProto& guard = *graph.add_node();
    guard.set_domain(kDomain);
    guard.set_op_type(divides ? kDivisor : kTopKRows);
    if (!node.name().empty()) guard.set_name(node.name() + "/guard");
    // Div of int32 is vectorized, and then wraps around.
    const bool traps =
        dtype == DType::kInt64 || (dtype == DType::kInt32 && node.op_type() == "Mod");
    WriteAttr(kParameter, divides ? int64_t{traps ? 1 : 0} : IntOf(node, "axis", -1),
              *guard.add_attribute());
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
    domain->Add(new Guard<kTopKRows, CheckTopKRows>);
    return domain;
  }();
  return *kGuards;
}

}  // namespace kerf::ort
