#include "core/caffe2/ops/op_def.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/limits.h"
#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {

Results LikeInput(const Op& op) { return {op.type(0)}; }

Values ReshapeToOutput(Lowering& op) { return op.InAs(0, op.OutputDims()); }

bool Always(const Op& /*op*/) { return true; }

std::span<const Family> AllFamilies() {
  static const auto* const kFamilies = new std::vector<Family>{
      {"Activations and other functions of one tensor", ActivationOps()},
      {"Arithmetic, comparison and logic", ArithmeticOps()},
      {"Feature preprocessing, row weights and distances", FeatureOps()},
      {"Matrix products", MatMulOps()},
      {"Convolution", ConvOps()},
      {"Pooling", PoolOps()},
      {"Normalization", NormalizationOps()},
      {"Reduction", ReductionOps()},
      {"Reshaping", ReshapeOps()},
      {"Layout", LayoutOps()},
      {"Images", ImageOps()},
      {"Image patches", PatchOps()},
      {"Sequences", SequenceOps()},
      {"Joining and splitting", ConcatOps()},
      {"Indexing", GatherOps()},
      {"Fills, shapes and casts", FillOps()},
      {"Sparse lookups", LookupOps()},
      {"Sparse features", SparseOps()},
      {"One-hot encodings", OneHotOps()},
      {"Detection", DetectionOps()},
      {"Int8", Int8Ops()},
  };
  return *kFamilies;
}

const OpDef* FindOp(const Node& node) {
  static const auto* const kByName = [] {
    auto* by_name = new absl::flat_hash_map<std::string_view, const OpDef*>;
    for (const Family& family : AllFamilies()) {
      for (const OpDef& def : family.ops) by_name->emplace(def.name, &def);
    }
    return by_name;
  }();
  if (node.domain != kCaffe2Domain) return nullptr;
  const auto found = kByName->find(node.op);
  return found == kByName->end() ? nullptr : found->second;
}

Results Infer(const OpDef& def, const Op& op) {
  op.Require(op.num_inputs() >= def.inputs.least && op.num_inputs() <= def.inputs.most,
             "cannot have %d inputs", op.num_inputs());
  op.Require(op.num_outputs() >= def.outputs.least && op.num_outputs() <= def.outputs.most,
             "cannot have %d outputs", op.num_outputs());
  Results results = def.infer(op);
  while (std::ssize(results) > op.num_outputs()) results.pop_back();
  for (const Result& result : results) {
    op.Require(result.type.dims.size() <= kMaxRank, "gives more than %d dimensions", kMaxRank);
    op.Require(std::ranges::none_of(result.type.dims, [](const Dim& d) { return d.offset() < 0; }),
               "gives a negative size");
    op.Require(result.type.MaxBytes() != kUnbounded, "gives a tensor whose size has no bound");
  }
  return results;
}

void Assign(Results results, const Node& node, Graph& graph) {
  for (size_t i = 0; i < results.size(); ++i) {
    graph.value(node.outputs[i]).type = std::move(results[i].type);
    graph.value(node.outputs[i]).elements = std::move(results[i].elements);
  }
}

}  // namespace kerf::caffe2_ops
