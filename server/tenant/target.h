#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/tenant/tenant.h"

namespace kerf {

// What a model's name and version mean in the Open Inference Protocol: a whole model or a
// partition.
struct Target {
  static Target OfPartition(std::shared_ptr<const Version> version);
  // FAILED_PRECONDITION says why the revision cannot run.
  static absl::StatusOr<Target> OfWhole(const Revision& revision);

  GraphName name;
  // A revision's number, or a partition's version id.
  std::string version_id;
  std::shared_ptr<const Version> version;
  // Null for a partition.
  std::shared_ptr<const Record> record;
};

// A name that could be either is the partition, if there is one. An empty `version` finds the live
// revision or the latest version. Nothing if that would take a look at the disk or the bucket.
std::optional<Target> FindKnownTarget(Tenant& tenant, const std::string& name,
                                      std::string_view version);
// The same with that look. The error says what is missing.
absl::StatusOr<Target> FindTarget(Tenant& tenant, const std::string& name, std::string_view version,
                                  const Cancelled& cancelled);

// All that can run under the name, as far as the tenant knows. The oldest is first.
std::vector<Target> VersionsOf(Tenant& tenant, const GraphName& name);

}  // namespace kerf
