#include "server/planning/op_counts.h"

#include "absl/container/flat_hash_set.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf {

OpCounts OpCounts::Of(const v1::Report& report) {
  absl::flat_hash_set<int> positions;
  for (const v1::Report::HostOp& op : report.host_ops()) {
    if (!op.added()) positions.insert(op.net_pos());
  }
  const auto on_host = static_cast<int>(positions.size());
  for (const v1::Report::Partition& partition : report.partitions())
    positions.insert(partition.ops().begin(), partition.ops().end());
  const auto all = static_cast<int>(positions.size());
  return {all, all - on_host};
}

}  // namespace kerf
