#include "core/caffe2/import.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "core/caffe2/arguments.h"
#include "core/caffe2/ops/op_def.h"
#include "core/caffe2/ops/packed.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

using Names = std::vector<std::string_view>;
using NameSet = absl::flat_hash_set<std::string_view>;

// Engines that compute what the default one does. Others, such as DNNLOWP, quantize.
constexpr auto kExactEngines = std::to_array<std::string_view>(
    {"", "BLOCK", "CUDNN", "DEPTHWISE_3x3", "EIGEN", "MIOPEN", "MKLDNN", "NNPACK"});

// Ops whose output is their input's memory.
constexpr auto kAliasOps = std::to_array<std::string_view>({"Alias", "AliasWithName"});

// The blobs that an op touches besides its inputs and outputs.
struct Captures {
  Names touched;
  Names written;
  bool has_nets = false;
};

absl::Status Capture(const OperatorDef& op, int depth, Captures& captures) {
  for (const NetDef* net : NestedNets(op)) {
    if (depth == kMaxNesting)
      return Invalid("nets are nested more than %d deep (limits.nesting)", kMaxNesting);
    captures.has_nets = true;
    Names& touched = captures.touched;
    touched.insert(touched.end(), net->external_input().begin(), net->external_input().end());
    for (const OperatorDef& inner : net->op()) {
      touched.insert(touched.end(), inner.input().begin(), inner.input().end());
      // A body may not run, so what it writes can keep its old value.
      touched.insert(touched.end(), inner.output().begin(), inner.output().end());
      captures.written.insert(captures.written.end(), inner.output().begin(), inner.output().end());
      KERF_RETURN_IF_ERROR(Capture(inner, depth + 1, captures));
    }
  }
  return absl::OkStatus();
}

std::string DomainOf(const OperatorDef& op) {
  for (const std::string_view engine : absl::StrSplit(op.engine(), ',')) {
    if (std::ranges::count(kExactEngines, engine) == 0)
      return absl::StrCat(kCaffe2Domain, ".", engine);
  }
  return std::string(kCaffe2Domain);
}

// What tells devices apart. A random seed does not.
std::string DeviceName(const DeviceOption& device) {
  if (device.device_type() == 0 && device.device_id() == 0 && device.node_name().empty() &&
      !device.has_numa_node_id()) {
    return "";
  }
  return absl::StrCat(
      device.node_name(), "/", device.device_type(), ":", device.device_id(),
      device.has_numa_node_id() ? absl::StrCat("/numa:", device.numa_node_id()) : "");
}

class Importer {
 public:
  // A body may read any outer blob, and returns all that it writes.
  Importer(const NetDef& net, const Spec& spec, bool is_body)
      : net_(net), max_seq_size_(spec.max_seq_size), is_body_(is_body) {
    const size_t blobs = net.op_size() + net.external_input_size();
    graph_.Reserve(net.op_size(), blobs + (net.op_size() / 4));
    current_.reserve(blobs);
    written_.reserve(net.op_size());
    weights_.reserve(spec.weights.size());
    for (const WeightInfo& weight : spec.weights) weights_[weight.name] = &weight;
  }

  absl::StatusOr<Graph> Import() && {
    std::vector<Captures> captures(net_.op_size());
    for (int i = 0; i < net_.op_size(); ++i) {
      KERF_RETURN_IF_ERROR(Capture(net_.op(i), 0, captures[i]));
      written_.insert(net_.op(i).output().begin(), net_.op(i).output().end());
      written_.insert(captures[i].written.begin(), captures[i].written.end());
    }
    for (const std::string& name : net_.external_input()) {
      if (!current_.contains(name)) Declare(name);
    }
    for (int i = 0; i < net_.op_size(); ++i) KERF_RETURN_IF_ERROR(ImportOp(i, captures[i]));
    if (is_body_) {
      AddLastValuesAsOutputs();
    } else {
      KERF_RETURN_IF_ERROR(AddOutputs());
    }
    for (const Value& value : graph_.values()) {
      if (!IsValidName(value.name)) {
        return Invalid("blob name %s must be UTF-8, not empty and without NUL", Quote(value.name));
      }
    }
    PinSharedMemory();
    return std::move(graph_);
  }

 private:
  ValueId Declare(std::string_view name) {
    const auto found = weights_.find(name);
    if (found == weights_.end()) return current_[name] = graph_.AddInput(std::string(name));
    const WeightInfo& weight = *found->second;
    const Tensor tensor{weight.dtype, weight.dims, weight.values.value_or("")};
    if (written_.contains(name))
      return current_[name] = graph_.AddInput(weight.name, tensor.type());
    const ValueId id = graph_.AddWeight(weight.name, tensor.type());
    if (const auto integers = tensor.Integers(); integers && weight.values) {
      graph_.value(id).elements = Shape(integers->begin(), integers->end());
    }
    return current_[name] = id;
  }

  // As in Caffe2, a net that declares no inputs may read anything in the workspace.
  absl::StatusOr<ValueId> Read(std::string_view name) {
    if (const auto found = current_.find(name); found != current_.end()) return found->second;
    if (is_body_ || net_.external_input().empty() || weights_.contains(name)) return Declare(name);
    return Invalid(
        "blob %s is not produced by an earlier op and is not an external_input; correct the "
        "name, or declare it",
        Quote(name));
  }

  absl::Status ImportOp(int position, const Captures& captures) {
    const OperatorDef& op = net_.op(position);
    if (op.type().empty()) return Invalid("op %d has no type", position);
    Node node{.domain = DomainOf(op), .op = op.type(), .position = position};
    node.inputs.reserve(op.input_size());
    for (const std::string& name : op.input()) {
      const absl::StatusOr<ValueId> input = Read(name);
      if (!input.ok()) return Within(Describe(node), input.status());
      node.inputs.push_back(*input);
    }
    if (const absl::Status status = ImportArguments(op, node.attrs); !status.ok()) {
      node.pinned = status.message();
    }
    if (caffe2_ops::IsPackedFC(node)) ReadUnpacked(node);
    if (!op.control_input().empty()) node.pinned = "it has control inputs";
    if (captures.has_nets) node.pinned = "it runs nets of its own";
    KERF_RETURN_IF_ERROR(ImportBodies(op, node));
    if (const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
        def != nullptr && def->needs_max_seq) {
      node.attrs.try_emplace(std::string(caffe2_ops::kMaxSeqArgument), max_seq_size_);
    }
    const DeviceOption& device = op.has_device_option() ? op.device_option() : net_.device_option();
    if (device.device_type() != 0) node.pinned = "it does not run on the CPU";
    node.device = DeviceName(device);

    Names outputs(op.output().begin(), op.output().end());
    if (captures.has_nets || !op.control_input().empty()) AddCaptures(op, captures, node, outputs);
    const Node& added = graph_.AddNode(std::move(node), outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      graph_.value(added.outputs[i]).name = outputs[i];
      current_[outputs[i]] = added.outputs[i];
    }
    return absl::OkStatus();
  }

  // A packed weight is no tensor, so a backend gets the one that it was made of.
  void ReadUnpacked(Node& fc) {
    if (fc.inputs.size() < 2 || graph_.value(fc.inputs[1]).role != Value::Role::kWeight) return;
    const std::optional<Packing>& packing = weights_.at(graph_.value(fc.inputs[1]).name)->packing;
    if (!packing) return;
    if (!weights_.contains(packing->source) || written_.contains(packing->source)) {
      fc.pinned =
          absl::StrCat(Quote(packing->source), ", which its weight is packed from, is no weight");
      return;
    }
    fc.inputs[1] = *Read(packing->source);
    fc.attrs["axis_w"] = packing->axis;
    fc.attrs[std::string(caffe2_ops::kTransposedArgument)] = packing->transposed ? 1 : 0;
  }

  void AddCaptures(const OperatorDef& op, const Captures& captures, Node& node, Names& outputs) {
    Names touched = captures.touched;
    touched.insert(touched.end(), op.control_input().begin(), op.control_input().end());
    NameSet seen(op.input().begin(), op.input().end());
    for (const std::string_view name : touched) {
      const bool outer = current_.contains(name) || weights_.contains(name);
      if (outer && seen.insert(name).second) node.inputs.push_back(*Read(name));
    }
    seen = NameSet(outputs.begin(), outputs.end());
    for (const std::string_view name : captures.written) {
      if (seen.insert(name).second) outputs.push_back(name);
    }
  }

  // Other ops with nets, such as Do, give them a workspace of their own.
  absl::Status ImportBodies(const OperatorDef& op, Node& node) const {
    if (op.type() != "If" && op.type() != "While") return absl::OkStatus();
    for (const Argument& arg : op.arg()) {
      if (!arg.has_n()) continue;
      absl::StatusOr<Graph> body =
          Importer(arg.n(), {.max_seq_size = max_seq_size_}, true).Import();
      if (!body.ok()) return Within(Describe(node), body.status());
      node.bodies[arg.name()] = std::make_shared<Graph>(*std::move(body));
    }
    return absl::OkStatus();
  }

  void AddLastValuesAsOutputs() {
    for (const Node& node : graph_.nodes()) {
      for (const ValueId output : node.outputs) {
        if (current_.at(graph_.value(output).name) == output) graph_.AddOutput(output);
      }
    }
  }

  absl::Status AddOutputs() {
    absl::flat_hash_set<ValueId> added;
    const auto add = [&](ValueId id) {
      if (added.insert(id).second) graph_.AddOutput(id);
    };
    for (const std::string& name : net_.external_output()) {
      if (!current_.contains(name)) {
        return Invalid("no op produces the external_output %s; correct the name, or remove it",
                       Quote(name));
      }
      add(current_[name]);
    }
    if (net_.external_output().empty()) std::ranges::for_each(UnreadResults(), add);
    for (const ValueId input : graph_.inputs()) {
      if (const ValueId last = current_[graph_.value(input).name]; last != input) add(last);
    }
    return absl::OkStatus();
  }

  std::vector<ValueId> UnreadResults() const {
    std::vector<bool> read(graph_.values().size());
    for (const Node& node : graph_.nodes()) {
      for (const ValueId input : node.inputs) read[input] = true;
    }
    std::vector<ValueId> unread;
    for (const Node& node : graph_.nodes()) {
      const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
      for (const ValueId output : node.outputs) {
        if (!read[output] && current_.at(graph_.value(output).name) == output) {
          unread.push_back(output);
        }
        if (def != nullptr && def->has_by_products) break;
      }
    }
    return unread;
  }

  // After an Alias, a write to one blob also changes the other, which SSA cannot express. So if an
  // aliased blob is written twice, every op on an aliased blob stays as it is.
  void PinSharedMemory() {
    NameSet shared;
    for (const OperatorDef& op : net_.op()) {
      if (std::ranges::count(kAliasOps, op.type()) == 0) continue;
      shared.insert(op.input().begin(), op.input().end());
      shared.insert(op.output().begin(), op.output().end());
    }
    if (shared.empty()) return;
    const auto is_shared = [&](ValueId id) { return shared.contains(graph_.value(id).name); };
    const auto versions = std::ranges::count_if(
        graph_.values(), [&](const Value& value) { return shared.contains(value.name); });
    if (versions == std::ssize(shared)) return;
    for (NodeId id = 0; id < graph_.node_count(); ++id) {
      Node& node = graph_.node(id);
      if (std::ranges::any_of(node.inputs, is_shared) ||
          std::ranges::any_of(node.outputs, is_shared)) {
        node.pinned = "it touches a blob that shares its memory through Alias";
      }
    }
  }

  const NetDef& net_;
  int64_t max_seq_size_;
  bool is_body_;
  absl::flat_hash_map<std::string_view, const WeightInfo*> weights_;
  NameSet written_;
  absl::flat_hash_map<std::string_view, ValueId> current_;
  Graph graph_;
};

}  // namespace

absl::StatusOr<Graph> ImportNet(const NetDef& net, const Spec& spec) {
  return Importer(net, spec, /*is_body=*/false).Import();
}

}  // namespace kerf::caffe2
