#include "core/onnx/ops/required_sizes.h"

#include "core/onnx/ops/op.h"
#include "core/onnx/ops/placement.h"

namespace kerf::onnx_ops {
namespace {

class Finder {
 public:
  explicit Finder(const Graph& graph) : graph_(graph) {}

  SymbolBounds Find() && {
    for (const Node& node : graph_.nodes()) {
      if (IsOneOf(node, {"Concat"})) Concat(node);
      if (IsOneOf(node, {"MatMul", "MatMulInteger"})) Equate(Size(node, 0, -1), Size(node, 1, -2));
      if (IsOneOf(node, {"Gemm"})) Gemm(node);
      if (IsOneOf(node, {"Conv"})) Conv(node);
      if (node.op == "MatMulNBits") Equate(Size(node, 0, -1), AttrOf<int64_t>(node, "K", 0));
      if (node.op.ends_with("Attention")) Attention(node);
    }
    return std::move(required_);
  }

 private:
  std::span<const Dim> Dims(const Node& node, size_t input) const {
    if (input >= node.inputs.size() || node.inputs[input] == kNoValue) return {};
    const std::optional<TensorType>& type = graph_.value(node.inputs[input]).type;
    return type ? std::span(type->dims) : std::span<const Dim>();
  }

  Dim Size(const Node& node, size_t input, int64_t axis) const {
    const std::span dims = Dims(node, input);
    if (axis < 0) axis += std::ssize(dims);
    return axis >= 0 && axis < std::ssize(dims) ? dims[axis] : Dim::Unknown();
  }

  void Equate(const Dim& first, const Dim& second) {
    const Dim& fixed = first.is_constant() ? first : second;
    const Dim& open = first.is_constant() ? second : first;
    if (!fixed.is_constant() || fixed == 0 || open.is_constant() || open.is_unknown()) return;
    const Symbol& symbol = open.terms()[0].factors[0];
    if (open == Dim(symbol)) required_.try_emplace(symbol.name, fixed.bound());
  }

  void Concat(const Node& node) {
    const int64_t rank = std::ssize(Dims(node, 0));
    const auto joined = AttrOf<int64_t>(node, "axis", 1);
    for (size_t input = 1; input < node.inputs.size(); ++input) {
      for (int64_t axis = 0; axis < rank; ++axis) {
        if (axis != joined && axis != joined + rank)
          Equate(Size(node, 0, axis), Size(node, input, axis));
      }
    }
  }

  void Gemm(const Node& node) {
    Equate(Size(node, 0, AttrOf<int64_t>(node, "transA", 0) == 0 ? 1 : 0),
           Size(node, 1, AttrOf<int64_t>(node, "transB", 0) == 0 ? 0 : 1));
  }

  void Conv(const Node& node) {
    Equate(Size(node, 0, 1), Size(node, 1, 1) * AttrOf<int64_t>(node, "group", 1));
  }

  // A cache is [batch, heads, length, head size], and a query [batch, length, heads * head size].
  void Attention(const Node& node) {
    const auto heads = AttrOf(node, "num_heads", AttrOf<int64_t>(node, "q_num_heads", 0));
    const auto cached_heads = AttrOf(node, "kv_num_heads", heads);
    const bool grouped = node.op == "GroupQueryAttention";
    if (heads <= 0 || heads > INT32_MAX || cached_heads <= 0 || cached_heads > INT32_MAX) return;
    if (!grouped && node.op != "MultiHeadAttention" && !IsOneOf(node, {"Attention"})) return;
    const bool packed = grouped && Dims(node, 1).empty();
    const std::optional<Dim> head = Divide(
        Size(node, 0, -1), Dims(node, 0).size() != 3 ? 1 : heads + (packed ? 2 * cached_heads : 0));
    const size_t keys = grouped ? 3 : 4 + (node.domain.empty() ? 0 : 2);
    for (const size_t cache : {keys, keys + 1}) {
      Equate(Size(node, cache, 1), cached_heads);
      if (head) Equate(Size(node, cache, 3), *head);
    }
  }

  const Graph& graph_;
  SymbolBounds required_;
};

}  // namespace

SymbolBounds RequiredSizes(const Graph& graph) { return Finder(graph).Find(); }

}  // namespace kerf::onnx_ops
