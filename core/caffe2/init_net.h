#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/ir/tensor.h"
#include "core/options.h"

namespace kerf::caffe2 {

class NetDef;

// A blob that an init net leaves in the workspace.
struct Fill {
  std::string name;
  // Its bytes are empty unless `known`.
  Tensor tensor;
  // False for random fills, Int8 tensors and the results of other ops, which only the host has.
  bool known = false;
};

// The blobs whose types the init net shows, in the order of their names.
absl::StatusOr<std::vector<Fill>> ReadFills(const NetDef& init_net);

// The blobs that the init net packs for FbFCPacked and whose sources it leaves as they are, by
// name. ReadFills has no packed blob.
std::map<std::string, Packing> ReadPackings(const NetDef& init_net);

// All that a net may take from the workspace: what its ops and their nets read, the initializers of
// its Onnxifi ops, and its outputs.
std::set<std::string> BlobsNeededBy(const NetDef& net);

// Drops the ops that none of the `needed` blobs depend on.
void PruneInitNet(NetDef& init_net, std::set<std::string> needed);

}  // namespace kerf::caffe2
