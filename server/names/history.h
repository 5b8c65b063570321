#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/names/record.h"
#include "server/names/revisions.h"

namespace kerf {

// One model's records, and what follows from them. It never changes, and its results point into it.
class History {
 public:
  using Records = std::vector<std::shared_ptr<const Record>>;

  struct Name {
    // The ready ones, each once. The latest is last.
    std::vector<Record::Entry> versions;
    // Those that run only by their ids, since only an acquire or a staged revision has brought
    // them.
    std::vector<Record::Entry> by_id;
    // The last ready record that has the name, if any, and its entry.
    const Record* newest = nullptr;
    const Record::Entry* newest_entry = nullptr;
  };

  explicit History(Records records = {});

  // It must have records.
  const std::string& model_id() const { return records_.front()->model_id; }
  // The oldest is first.
  const Records& records() const { return records_; }
  std::vector<FileInfo> Files() const;
  const std::map<int, Name>& names() const { return names_; }
  const Name& NameAt(int position) const;
  const Revisions& revisions() const { return revisions_; }
  // Those that are pending or have failed, and have not become ready since.
  const std::vector<const Record*>& unready() const { return unready_; }
  // Whether it was deleted, and has not been transformed since.
  bool is_deleted() const;

  // An empty `id` finds the latest. Null if there is none.
  std::shared_ptr<const Version> Find(int position, std::string_view id) const;
  // NOT_FOUND, which says why Find has none.
  absl::Status WhyNotFound(const GraphName& name, std::string_view id) const;
  // An equal version in a record of any state, or null.
  std::shared_ptr<const Version> FindEqual(const Version& version) const;
  // The entry of the same version as `entry`, or else the latest of its name, or null.
  const Record::Entry* FindClosest(const Record::Entry& entry) const;
  // The entry that was the latest before `version` came, or null.
  const Record::Entry* FindPrevious(const Version& version) const;
  // The newest record of that transform, or null.
  const Record* FindTransform(std::string_view id) const;

  // Whether a record has the payload, with any weights.
  bool HasPayload(const ParsedPayload& source) const;
  bool HasWeightOfSize(int64_t bytes) const { return weight_sizes_.contains(bytes); }

  // Later than all its records, even if another machine's clock is ahead.
  int64_t NextTime() const;
  // Whether it is the last ready record of each of its names.
  bool IsNewest(const Record& record) const;
  // Whether no name needs it, now or later, to find its latest version, and no rollback or promote.
  bool IsSuperseded(const Record& record) const;
  // A host's acquire completes a transform that had no weights, or that no server has heard of. If
  // this version would do so, the time to record it under.
  std::optional<int64_t> VacancyFor(const Version& version) const;

 private:
  void Add(const Record& record);

  Records records_;
  std::map<int, Name> names_;
  Revisions revisions_;
  std::vector<const Record*> unready_;
  // Every id that a version has had, by position. The values are current ids.
  std::map<std::pair<int, std::string>, std::string> aliases_;
  std::set<int64_t> weight_sizes_;
};

}  // namespace kerf
