#include "core/caffe2/init_net.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/status.h"
#include "base/text.h"
#include "core/caffe2/arguments.h"
#include "core/caffe2/ops/fill.h"
#include "core/caffe2/ops/op_def.h"
#include "core/caffe2/ops/packed.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

// A larger ConstantFill is not worth spelling out: the host makes it.
constexpr int64_t kMaxConstantFillBytes = 256 << 20;

template <typename T, typename Source>
std::string Pack(const std::vector<Source>& values) {
  return Tensor::Of(DType::kUInt8, {}, std::vector<T>(values.begin(), values.end())).bytes;
}

std::string GivenBytes(const caffe2_ops::Op& op, DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return Pack<float>(op.FloatList("values"));
    case DType::kFloat64:
      return Pack<double>(op.FloatList("values"));
    case DType::kInt16:
      return Pack<int16_t>(op.IntList("values"));
    case DType::kInt32:
      return Pack<int32_t>(op.IntList("values"));
    case DType::kInt64:
      return Pack<int64_t>(op.IntList("values"));
    default:
      break;
  }
  const auto values = op.node().attrs.find("values");
  if (values != op.node().attrs.end()) {
    const auto* strings = std::get_if<std::vector<std::string>>(&values->second);
    if (strings != nullptr) return strings->at(0);
  }
  return Pack<uint8_t>(op.IntList("values"));
}

// Sets the bytes of `fill`, if the op says what they are.
absl::Status ReadContents(const caffe2_ops::Op& op, Fill& fill) {
  Tensor& tensor = fill.tensor;
  const int64_t size = tensor.type().MaxBytes();
  if (caffe2_ops::GivenFillDType(op)) {
    tensor.bytes = GivenBytes(op, tensor.dtype);
    if (std::ssize(tensor.bytes) != size) {
      return Invalid("the values of %s do not fill its shape, %s", Quote(fill.name),
                     tensor.type().ToString());
    }
    fill.known = true;
  } else if (op.node().op == "ConstantFill" && size <= kMaxConstantFillBytes) {
    const std::string element = caffe2_ops::ConstantFillValue(op).bytes;
    while (std::ssize(tensor.bytes) < size) tensor.bytes += element;
    fill.known = true;
  }
  return absl::OkStatus();
}

// The blobs that `def` writes. One that it leaves without a type is not among them.
absl::StatusOr<std::vector<Fill>> Evaluate(const OperatorDef& def,
                                           const std::map<std::string, Fill>& earlier) {
  std::vector<Fill> fills;
  Graph graph;
  Node parsed{.domain = std::string(kCaffe2Domain), .op = def.type()};
  for (const std::string& name : def.input()) {
    const auto input = earlier.find(name);
    if (input == earlier.end()) return fills;
    parsed.inputs.push_back(graph.AddWeight(name, input->second.tensor.type()));
  }
  KERF_RETURN_IF_ERROR(ImportArguments(def, parsed.attrs));
  const Node& node = graph.AddNode(std::move(parsed), {def.output().begin(), def.output().end()});
  const caffe2_ops::OpDef* rule = caffe2_ops::FindOp(node);
  if (rule == nullptr || caffe2_ops::IsPacking(node.op)) return fills;
  try {
    const caffe2_ops::Op op(graph, node);
    for (const caffe2_ops::Result& result : caffe2_ops::Infer(*rule, op)) {
      if (!result.type.is_static()) break;
      const std::string& name = def.output(static_cast<int>(fills.size()));
      fills.push_back({name, {result.type.dtype, result.type.Bounds()}});
      KERF_RETURN_IF_ERROR(ReadContents(op, fills.back()));
    }
  } catch (const caffe2_ops::OpError& error) {
    if (def.input().empty() && def.type().starts_with("GivenTensor"))
      return Invalid("%s", error.what());
    fills.clear();
  }
  return fills;
}

void AddReads(const OperatorDef& op, std::set<std::string>& names) {
  names.insert(op.input().begin(), op.input().end());
  names.insert(op.control_input().begin(), op.control_input().end());
  for (const Argument& arg : op.arg()) {
    if (arg.name() == "initializers") names.insert(arg.strings().begin(), arg.strings().end());
  }
  for (const NetDef* net : NestedNets(op)) {
    names.insert(net->external_input().begin(), net->external_input().end());
    for (const OperatorDef& inner : net->op()) AddReads(inner, names);
  }
}

}  // namespace

absl::StatusOr<std::vector<Fill>> ReadFills(const NetDef& init_net) {
  std::map<std::string, Fill> by_name;
  for (int i = 0; i < init_net.op_size(); ++i) {
    const OperatorDef& op = init_net.op(i);
    absl::StatusOr<std::vector<Fill>> written = Evaluate(op, by_name);
    if (!written.ok()) return Within(Describe({.op = op.type(), .position = i}), written.status());
    for (const std::string& name : op.output()) by_name.erase(name);
    for (Fill& fill : *written) by_name[fill.name] = std::move(fill);
    // A nested net may write any blob, so only the host knows the values after it.
    if (NestedNets(op).empty()) continue;
    for (auto& [name, fill] : by_name) fill.known = false;
  }
  std::vector<Fill> fills;
  fills.reserve(by_name.size());
  for (auto& [name, fill] : by_name) fills.push_back(std::move(fill));
  return fills;
}

std::map<std::string, Packing> ReadPackings(const NetDef& init_net) {
  std::map<std::string, Packing> packings;
  std::set<std::string_view> written_later;
  for (const OperatorDef& op : std::views::reverse(init_net.op())) {
    if (!NestedNets(op).empty()) break;  // It may write any blob.
    const bool is_last_write = op.output_size() == 1 && !written_later.contains(op.output(0));
    written_later.insert(op.output().begin(), op.output().end());
    if (!caffe2_ops::IsPacking(op.type()) || !is_last_write || op.input_size() != 1 ||
        written_later.contains(op.input(0)))
      continue;
    const auto axis = std::ranges::find(op.arg(), "axis_w", &Argument::name);
    packings[op.output(0)] = {op.input(0), axis == op.arg().end() ? 1 : axis->i(),
                              op.type() == "FbGemmPackTranspose"};
  }
  return packings;
}

std::set<std::string> BlobsNeededBy(const NetDef& net) {
  std::set<std::string> names(net.external_output().begin(), net.external_output().end());
  for (const OperatorDef& op : net.op()) AddReads(op, names);
  return names;
}

void PruneInitNet(NetDef& init_net, std::set<std::string> needed) {
  const auto is_needed = [&](std::string_view name) { return needed.contains(std::string(name)); };
  for (OperatorDef& op : std::views::reverse(*init_net.mutable_op())) {
    if (op.output().empty() || !NestedNets(op).empty() ||
        std::ranges::any_of(op.output(), is_needed)) {
      AddReads(op, needed);
    } else {
      op.clear_type();
    }
  }
  google::protobuf::erase_if(*init_net.mutable_op(),
                             [](const OperatorDef& op) { return !op.has_type(); });
  google::protobuf::erase_if(*init_net.mutable_external_output(), std::not_fn(is_needed));
}

}  // namespace kerf::caffe2
