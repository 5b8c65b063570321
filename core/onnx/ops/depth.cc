#include "core/onnx/ops/depth.h"

#include <algorithm>
#include <array>

namespace kerf::onnx_ops {
namespace {

constexpr auto kMatrixProducts = std::to_array<std::string_view>(
    {"DynamicQuantizeMatMul", "FusedGemm", "FusedMatMul", "Gemm", "MatMul", "MatMulInteger",
     "MatMulIntegerToFloat", "MatMulNBits", "QGemm", "QLinearMatMul"});
constexpr auto kConvolutions =
    std::to_array<std::string_view>({"Conv", "ConvInteger", "FusedConv"});
constexpr auto kRecurrent = std::to_array<std::string_view>({"GRU", "LSTM", "RNN"});

// Empty if they are not known.
const Shape& DimsOf(const Graph& graph, std::span<const ValueId> values, size_t index) {
  static const auto* const kNone = new Shape;
  if (index >= values.size() || values[index] == kNoValue) return *kNone;
  const std::optional<TensorType>& type = graph.value(values[index]).type;
  return type ? type->dims : *kNone;
}

// The size of a filter, or of one direction's matrices.
Dim SizeOfRow(const Shape& dims) { return dims.empty() ? 0 : SizeFrom(dims, 1); }

}  // namespace

Dim DepthOf(const Graph& graph, const Node& node) {
  const auto is_one_of = [&](const auto& types) { return std::ranges::count(types, node.op) > 0; };
  const auto input = [&](size_t index) -> const Shape& {
    return DimsOf(graph, node.inputs, index);
  };
  if (is_one_of(kConvolutions)) return SizeOfRow(input(1));
  if (node.op == "QLinearConv") return SizeOfRow(input(3));
  if (is_one_of(kRecurrent)) {
    const Dim hidden = input(2).empty() ? 0 : input(2).back();
    return Divide(SizeOfRow(input(1)) + SizeOfRow(input(2)), hidden).value_or(0);
  }
  const Shape& first = input(0);
  if (first.size() < 2) return 0;
  // With a stride as large as the kernel, which is usual, each output meets one tap of it.
  if (node.op == "ConvTranspose") return first[1];
  if (!is_one_of(kMatrixProducts)) return 0;
  const auto transposed = node.attrs.find("transA");
  return first[first.size() -
               (transposed != node.attrs.end() && transposed->second != Attr(int64_t{0}) ? 2 : 1)];
}

}  // namespace kerf::onnx_ops
