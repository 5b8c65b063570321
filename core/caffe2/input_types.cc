#include "core/caffe2/input_types.h"

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"
#include "core/caffe2/ops/op_def.h"

namespace kerf {
namespace {

std::vector<caffe2_ops::Expectation> ExpectationsOf(const Graph& graph, const Node& node) {
  const caffe2_ops::OpDef* def = caffe2_ops::FindOp(node);
  if (def == nullptr || !def->expects || std::ssize(node.inputs) < def->inputs.least) return {};
  try {
    return def->expects(caffe2_ops::Op(graph, node));
  } catch (const caffe2_ops::OpError&) {
    return {};  // The op's shape rule will report the same fault.
  }
}

// Each index list has a length of its own, so only the batch is a shared symbol.
Dim Varying(DimKind kind, int64_t bound, ValueId value, size_t axis, const Spec& spec) {
  if (kind == DimKind::kBatch && bound == spec.max_batch_size) {
    return Dim(Symbol{std::string(kBatchSymbol), bound});
  }
  const std::string_view prefix = kind == DimKind::kSeq ? kSeqSymbolPrefix : "rows";
  return Dim(Symbol{absl::StrCat(prefix, value, axis == 0 ? "" : absl::StrCat("_", axis)), bound});
}

}  // namespace

TensorType HintedType(const Hint& hint, ValueId value, DimKind rows, const Spec& spec) {
  TensorType type{.dtype = hint.dtype};
  for (size_t axis = 0; axis < hint.dims.size(); ++axis) {
    const int64_t bound = hint.dims[axis];
    DimKind kind = hint.kinds.empty() ? DimKind::kUnknown : hint.kinds[axis];
    if (kind == DimKind::kUnknown && axis == 0) {
      kind = rows == DimKind::kUnknown && bound == spec.max_batch_size ? DimKind::kBatch : rows;
    }
    const bool varies = kind == DimKind::kBatch || kind == DimKind::kSeq;
    type.dims.push_back(varies ? Varying(kind, bound, value, axis, spec) : bound);
  }
  return type;
}

absl::Status ApplyHints(Graph& graph, const Spec& spec) {
  absl::flat_hash_set<std::string_view> blobs;
  for (const Value& value : graph.values()) blobs.insert(value.name);
  absl::flat_hash_map<std::string_view, const Hint*> hints;
  for (const Hint& hint : spec.inputs) {
    if (!blobs.contains(hint.name)) {
      return Invalid("there is a hint for %s, but the net has no such blob%s", Quote(hint.name),
                     DidYouMean(hint.name, blobs));
    }
    hints[hint.name] = &hint;
  }
  absl::flat_hash_map<ValueId, DimKind> rows;
  for (const Node& node : graph.nodes()) {
    for (const caffe2_ops::Expectation& expected : ExpectationsOf(graph, node)) {
      if (expected.overrides_hint) rows.try_emplace(node.inputs[expected.input], expected.rows);
    }
  }
  for (const ValueId id : graph.inputs()) {
    if (const auto hint = hints.find(graph.value(id).name); hint != hints.end()) {
      graph.value(id).type = HintedType(*hint->second, id, rows[id], spec);
    }
  }
  return absl::OkStatus();
}

std::vector<ValueId> AssumeInputs(Graph& graph, const Node& node, const Spec& spec) {
  std::vector<ValueId> assumed;
  for (const caffe2_ops::Expectation& expected : ExpectationsOf(graph, node)) {
    const ValueId id = node.inputs[expected.input];
    Value& value = graph.value(id);
    if (value.type || value.role != Value::Role::kInput || !expected.assume) continue;
    const int64_t bound = expected.rows == DimKind::kSeq ? spec.max_seq_size : spec.max_batch_size;
    Shape& dims = value.type.emplace(expected.rest).dims;
    if (expected.rows != DimKind::kUnknown) {
      dims.insert(dims.begin(), Varying(expected.rows, bound, id, 0, spec));
    }
    assumed.push_back(id);
  }
  return assumed;
}

}  // namespace kerf
