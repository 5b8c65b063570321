#include "backends/ort/link/cpu_guard.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "backends/ort/link/nodes.h"
#include "backends/ort/link/stock_session.h"
#include "backends/ort/saved_data.h"
#include "core/onnx/model.h"
#include "core/onnx/scopes.h"
#include "core/onnx/tensors.h"
#include "core/precision/tuning.h"
#include "onnx/onnx_pb.h"

namespace kerf::ort {
namespace {

constexpr std::string_view kBlockedDomain = "com.microsoft.nchwc";

// A failure names its node, which is the only way for a plain model to say something.
constexpr std::string_view kMessage =
    "this model was linked for another kind of CPU: link it again on this machine, or with 'kerf "
    "link --portable'";

bool IsBlocked(const onnx::NodeProto& node) { return node.domain() == kBlockedDomain; }

class GuardWriter {
 public:
  explicit GuardWriter(onnx::GraphProto& graph) : graph_(graph), names_(NamesIn(graph)) {}

  std::string Constant(const Tensor& contents) {
    onnx::TensorProto& tensor = *graph_.add_initializer();
    tensor.set_name(names_.Take("kerf_cpu_guard"));
    WriteTensor(contents, tensor);
    return tensor.name();
  }

  std::string Zeros(int64_t channels) {
    return Constant(Tensor::Of(DType::kFloat32, {1, channels, 1, 1}, std::vector<float>(channels)));
  }

  // Of the shape [1, block size, 1, 1], since ReorderInput pads the channels to a whole block.
  std::string Probe() {
    constexpr int64_t kFewestChannels = 4;
    onnx::NodeProto& node = Add("ReorderInput", {Zeros(kFewestChannels)});
    node.set_domain(kBlockedDomain);
    return node.output(0);
  }

  std::string Concat(const std::string& first, const std::string& second, int64_t axis) {
    onnx::NodeProto& node = Add("Concat", {first, second});
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name("axis");
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(axis);
    return node.output(0);
  }

  onnx::NodeProto& Add(std::string_view op, const std::vector<std::string>& inputs) {
    onnx::NodeProto& node = *graph_.add_node();
    node.set_op_type(op);
    node.set_name(absl::StrCat(kMessage, " [", ++count_, "]"));
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    node.add_output(names_.Take("kerf_cpu_guard"));
    return node;
  }

  // So that no other node fails before them, in words that do not help.
  void MoveToFront() {
    auto& nodes = *graph_.mutable_node();
    std::rotate(nodes.pointer_begin(), nodes.pointer_end() - count_, nodes.pointer_end());
  }

 private:
  onnx::GraphProto& graph_;
  NamePool names_;
  int count_ = 0;
};

int64_t BlockSize() {
  onnx::ModelProto model = EmptyModel();
  model.add_opset_import()->set_domain(kBlockedDomain);
  model.mutable_opset_import()->rbegin()->set_version(1);
  const std::string probe = GuardWriter(*model.mutable_graph()).Probe();
  model.mutable_graph()->add_output()->set_name(probe);
  const absl::StatusOr<Interface> opened = OpenAsWorker(model, ".");
  const bool known = opened.ok() && opened->outputs.at(0).dims.at(1) > 0;
  Require(known, ONNXIFI_STATUS_INTERNAL_ERROR, "ONNX Runtime does not tell its block size");
  return opened->outputs[0].dims[1];
}

}  // namespace

bool DependsOnCpu(const onnx::ModelProto& model) { return AnyNode(model, IsBlocked); }

void AddCpuGuard(onnx::GraphProto& graph) {
  if (!AnyNode(graph, IsBlocked)) return;
  GuardWriter guard(graph);
  const std::string probe = guard.Probe();
  // Shape inference fails here, at any level of optimization.
  const std::string checked = guard.Concat(probe, guard.Zeros(BlockSize()), /*axis=*/0);
  // This size is known only if the probe's is. So a runtime that could not infer that one does not
  // fold the check away, and fails when it runs.
  const std::string with_probe = guard.Concat(checked, guard.Concat(probe, probe, 0), /*axis=*/1);
  guard.Add("Shape", {with_probe});
  guard.MoveToFront();
}

void AddSaturationGuard(onnx::ModelProto& model) {
  const auto names_int8 = [](const onnx::StringStringEntryProto& entry) {
    const std::vector<std::string_view> words =
        absl::StrSplit(entry.value(), absl::ByAnyChar(" ;+"));
    return entry.key() == kTunedKey && std::ranges::count(words, Info(Precision::kInt8).name) > 0;
  };
  if (std::ranges::none_of(model.metadata_props(), names_int8) ||
      !UsesDomain(model, kContribDomain))
    return;
  GuardWriter guard(*model.mutable_graph());
  const auto number = [&](float value) {
    return guard.Constant(Tensor::Of<float>(DType::kFloat32, {1}, {value}));
  };
  // Two products of 255 and 127 pass 16 bits. This is 0 if they add up, and about -10 if not.
  onnx::NodeProto& product =
      guard.Add("DynamicQuantizeMatMul",
                {guard.Constant(Tensor::Of<float>(DType::kFloat32, {2, 2}, {1, 1, 1, 1})),
                 guard.Constant(Tensor::Of<int8_t>(DType::kInt8, {2, 1}, {127, 127})),
                 number(10.0F / 127), "", number(-20)});
  product.set_domain(kContribDomain);
  onnx::NodeProto& index = guard.Add("Cast", {product.output(0)});
  WriteAttr("to", static_cast<int64_t>(DType::kInt64), *index.add_attribute());
  guard.Add("Gather", {number(0), index.output(0)});
  guard.MoveToFront();
}

}  // namespace kerf::ort
