#include "core/base/limits.h"
#include "core/ops/families.h"

namespace kerf::ops {
namespace {

Results InferLookup(const Op& op) {
  op.RequireRank(0, 1, kMaxRank);
  op.RequireRank(2, 1, 1);
  return {TensorType{DType::kFloat32, Join(op.dims(2), Range(op.dims(0), 1, op.rank(0)))}};
}

std::vector<Expectation> ExpectLookupInputs(const Op& /*op*/) {
  return {{.input = 1, .rows = DimKind::kSeq, .dtype = DType::kInt64, .overrides_hint = true},
          {.input = 2, .rows = DimKind::kBatch, .dtype = DType::kInt32, .overrides_hint = true}};
}

}  // namespace

std::vector<OpDef> SparseOps() {
  return {{.name = "SparseLengthsSum",
           .inputs = {3, 3},
           .infer = InferLookup,
           .expects = ExpectLookupInputs}};
}

}  // namespace kerf::ops
