#include "server/tenant/target.h"

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

absl::StatusOr<Target> FindWhole(const History& history, const std::string& model_id,
                                 std::string_view version) {
  const Revisions& revisions = history.revisions();
  if (revisions.all().empty() && !history.names().empty()) {
    return Error(
        absl::StatusCode::kNotFound,
        "only hosts have brought partitions of model %s; to run it whole, transform it here",
        Quote(model_id));
  }
  int64_t number = 0;
  if (!version.empty() && (!absl::SimpleAtoi(version, &number) || number < 1)) {
    return Error(absl::StatusCode::kNotFound,
                 "model %s has no version %s; a whole model's versions are its revisions' numbers",
                 Quote(model_id), Quote(version));
  }
  KERF_ASSIGN_OR_RETURN(const Revision* revision, revisions.Find(model_id, number));
  return Target::OfWhole(*revision);
}

}  // namespace

Target Target::OfPartition(std::shared_ptr<const Version> version) {
  return {version->name(), version->id, std::move(version)};
}

absl::StatusOr<Target> Target::OfWhole(const Revision& revision) {
  const Record& record = *revision.record;
  if (record.is_unready()) return CheckIsReady(revision);
  std::shared_ptr<const Version> version = record.WholeVersion();
  if (!version) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "revision %d of model %s cannot run whole: %s", revision.number,
                 Quote(record.model_id), record.WholeObstacle());
  }
  return Target{{record.model_id, Payload::kWhole},
                std::to_string(revision.number),
                std::move(version),
                revision.record};
}

std::optional<Target> FindKnownTarget(Tenant& tenant, const std::string& name,
                                      std::string_view version) {
  if (const std::optional<GraphName> partition = GraphName::Parse(name)) {
    if (auto known = tenant.FindKnown(*partition, version))
      return Target::OfPartition(std::move(known));
  }
  absl::StatusOr<Target> whole = FindWhole(*tenant.names().HistoryOf(name), name, version);
  return whole.ok() ? std::optional(*std::move(whole)) : std::nullopt;
}

absl::StatusOr<Target> FindTarget(Tenant& tenant, const std::string& name, std::string_view version,
                                  const Cancelled& cancelled) {
  if (auto known = FindKnownTarget(tenant, name, version)) return *std::move(known);
  // The disk comes first, since the bucket may be down.
  KERF_RETURN_IF_ERROR(tenant.names().Refresh());
  if (auto known = FindKnownTarget(tenant, name, version)) return *std::move(known);
  absl::Status as_partition;
  if (const std::optional<GraphName> partition = GraphName::Parse(name)) {
    absl::StatusOr<std::shared_ptr<const Version>> found =
        tenant.Find(*partition, version, cancelled);
    if (found.ok()) return Target::OfPartition(*std::move(found));
    as_partition = found.status();
    if (!absl::IsNotFound(as_partition)) return as_partition;
  }
  KERF_ASSIGN_OR_RETURN(const auto history, tenant.names().Pull(name));
  if (history->records().empty() && !as_partition.ok()) return as_partition;
  if (!FindWhole(*history, name, version).ok())
    tenant.deployer().FinishPending(
        *history, [](const Record& /*record*/) { return true; }, cancelled);
  return FindWhole(*tenant.names().HistoryOf(name), name, version);
}

std::vector<Target> VersionsOf(Tenant& tenant, const GraphName& name) {
  const std::shared_ptr<const History> history = tenant.names().HistoryOf(name.model_id);
  std::vector<Target> versions;
  for (const Record::Entry& entry : history->NameAt(name.position).versions)
    versions.push_back(Target::OfPartition(entry.version));
  if (!name.is_whole()) return versions;
  for (const Revision& revision : history->revisions().all()) {
    if (absl::StatusOr<Target> whole = Target::OfWhole(revision); whole.ok())
      versions.push_back(*std::move(whole));
  }
  return versions;
}

}  // namespace kerf
