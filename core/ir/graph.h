#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <variant>
#include <vector>

#include "core/ir/precision.h"
#include "core/ir/tensor.h"

namespace kerf {

// Indices into Graph::values() and Graph::nodes().
using ValueId = int32_t;
using NodeId = int32_t;
inline constexpr ValueId kNoValue = -1;  // An optional input that is left out.
inline constexpr NodeId kNoNode = -1;

// ONNX's default domain is the empty string.
inline constexpr std::string_view kCaffe2Domain = "caffe2";

// A serialized ONNX attribute of a kind that kerf never looks into: a type, a sparse tensor, or a
// tensor of strings.
struct OpaqueAttr {
  std::string bytes;

  bool operator==(const OpaqueAttr&) const = default;
};

using Attr = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                          std::vector<std::string>, Tensor, OpaqueAttr>;
using Attrs = std::map<std::string, Attr, std::less<>>;

// A value is assigned once. Where the source re-uses a blob, several values share its name.
struct Value {
  enum class Role : uint8_t {
    kInput,    // Fed for each run.
    kWeight,   // The same in every run.
    kResult,   // Computed by a node.
    kOmitted,  // The place of an optional output that is left out.
  };

  std::string name;
  Role role = Role::kResult;
  NodeId producer = kNoNode;
  std::optional<TensorType> type;
  // The elements of a small integer tensor, where they are known without running the net. They
  // are sizes, so they can follow the batch.
  std::optional<Shape> elements;
  // For what a TensorType cannot describe, such as strings and sequences: the type in ONNX's text
  // syntax, without shapes.
  std::string opaque_type;
  // For a small weight that is part of the structure. Each partition that reads it gets a copy.
  std::shared_ptr<const Tensor> contents;
  // `type` expects a model's declarations to be true. Where that matters, this is the type that
  // holds in every run.
  std::shared_ptr<const TensorType> proven;
  // For a weight of a partition. Only a recipe lowers it.
  Precision precision = Precision::kFloat32;

  bool has_type() const { return type.has_value() || !opaque_type.empty(); }
};

// Whether the value's elements are known and the same in every run.
bool HasFixedElements(const Value& value);

class Graph;

struct Node {
  // The inputs that are not left out.
  auto reads() const {
    return inputs | std::views::filter([](ValueId id) { return id != kNoValue; });
  }

  std::string domain;
  std::string op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attrs attrs;
  // The op's index in the caller's net, or -1 if kerf made it. The ops of an ONNX function have the
  // position of its call.
  int position = -1;
  // If not empty, why the op has effects that its inputs and outputs do not show. Pinned ops stay
  // on the host, in their order.
  std::string pinned;
  // Empty for the default device. Ops of different devices never share a partition.
  std::string device;
  // The graphs that the op runs, by argument. In Caffe2, their inputs and outputs are outer blobs,
  // by name.
  std::map<std::string, std::shared_ptr<const Graph>> bodies;
  // In ONNX: how many values the bodies read from outer scopes. Those are the last inputs of the
  // node, and of each body.
  int captures = 0;
  // What an ONNX model calls it, for errors. It may be empty, and is no part of the text form.
  std::string name;
};

// A typed graph in SSA form, for Caffe2 and ONNX ops alike. Nodes stand in an order in which they
// can run.
class Graph {
 public:
  ValueId AddInput(std::string name, std::optional<TensorType> type = std::nullopt);
  ValueId AddWeight(std::string name, std::optional<TensorType> type);
  // Appends `node`, giving it one new output for each name.
  const Node& AddNode(Node node, std::vector<std::string> output_names);
  // The same, with `outputs` that have no names yet.
  const Node& AddNode(Node node, size_t outputs);
  void AddOutput(ValueId value) { outputs_.push_back(value); }
  void Reserve(size_t nodes, size_t values);

  const std::vector<Value>& values() const { return values_; }
  const Value& value(ValueId id) const { return values_[id]; }
  Value& value(ValueId id) { return values_[id]; }
  // For a value that is known to have one.
  const TensorType& type(ValueId id) const;

  const std::vector<Node>& nodes() const { return nodes_; }
  const Node& node(NodeId id) const { return nodes_[id]; }
  Node& node(NodeId id) { return nodes_[id]; }
  NodeId node_count() const { return static_cast<NodeId>(nodes_.size()); }

  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& weights() const { return weights_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }

  bool is_onnx() const { return !opsets_.empty(); }
  // The version of each ONNX domain that the nodes use.
  const std::map<std::string, int64_t>& opsets() const { return opsets_; }
  void SetOpset(const std::string& domain, int64_t version) { opsets_[domain] = version; }

  // Every symbol in a value's type or elements.
  SymbolBounds Symbols() const;

 private:
  ValueId AddValue(Value::Role role, std::string name, std::optional<TensorType> type);

  std::vector<Value> values_;
  std::vector<Node> nodes_;
  std::vector<ValueId> inputs_;
  std::vector<ValueId> weights_;
  std::vector<ValueId> outputs_;
  std::map<std::string, int64_t> opsets_;
};

// "FC (op 7)"
std::string Describe(const Node& node);

}  // namespace kerf
