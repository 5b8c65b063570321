#include "core/ops/op_def.h"

#include <algorithm>

#include "core/ops/families.h"

namespace kerf::ops {

std::span<const OpDef> AllOps() {
  static const auto* const table = [] {
    auto* all = new std::vector<OpDef>;
    for (const auto family : {ActivationOps, ArithmeticOps, ConcatOps, ConvOps, GatherOps,
                              MatMulOps, NormalizationOps, PoolOps, ReshapeOps, SparseOps}) {
      std::ranges::move(family(), std::back_inserter(*all));
    }
    std::ranges::sort(*all, {}, &OpDef::name);
    return all;
  }();
  return *table;
}

const OpDef* FindOp(const Node& node) {
  if (node.domain != kCaffe2Domain) return nullptr;
  const std::span<const OpDef> all = AllOps();
  const auto found = std::ranges::lower_bound(all, node.op, {}, &OpDef::name);
  return found != all.end() && found->name == node.op ? &*found : nullptr;
}

}  // namespace kerf::ops
