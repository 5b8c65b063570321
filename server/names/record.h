#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "server/names/default_values.h"
#include "server/names/version.h"
#include "server/store/records.h"

namespace kerf {

// The partitions that one call registered, and what has become of them: see record.proto.
struct Record {
  // With the numbers that they have there.
  enum class State : uint8_t { kReady, kPending, kAwaitingFinish, kFailed, kAcquired, kDeleted };

  // Those of a request, each as "name=value". Empty if no transform introduced the version.
  using Options = std::shared_ptr<const std::vector<std::string>>;
  static const Options& NoOptions();

  struct Entry {
    std::shared_ptr<const ParsedPayload> source;
    // Null without the weights.
    std::shared_ptr<const Version> version;
    // As recorded. It differs from the version's if the backend has changed since.
    std::string fingerprint;
    Options options = NoOptions();
  };

  // Takes all of it but its entry, which is `whole_entry`.
  void SetWhole(store::v1::Record_Whole stored);
  // Why the model cannot run under its id alone. Empty if it can, once it is ready.
  std::string WholeObstacle() const;
  // The executable that then runs. Null if there is an obstacle.
  std::shared_ptr<const Version> WholeVersion() const;
  // Of its partitions, and of its whole model if that has a graph of its own.
  std::vector<std::shared_ptr<const Version>> Versions() const;

  SealedRecord Seal() const;
  // The same in every state that a transform can be in.
  std::string TransformId() const;
  // All that it needs to become ready, as far as they are known.
  std::vector<Digest> Weights() const;
  bool is_unready() const {
    return state == State::kPending || state == State::kAwaitingFinish || state == State::kFailed;
  }

  std::string model_id;
  // Without those that this server cannot read, such as for a backend that it lacks.
  std::vector<Entry> entries;
  // Null if it has none. In a ready record only its digests are kept, and the net stays on disk.
  std::shared_ptr<const store::v1::Record_Source> source;
  // Both are null unless a transform after the first release made the record.
  std::shared_ptr<const store::v1::Record_Whole> whole;
  std::shared_ptr<DefaultValues> defaults;
  std::optional<Entry> whole_entry;
  State state = State::kReady;
  std::string error;
  // Orders a model's records. In nanoseconds since 1970.
  int64_t time = 0;
  RevisionStamp stamp;

  // The rest is known once it has been stored.
  FileInfo file;
  std::string transform_id;
  // The weights and the fingerprints that it needs.
  std::set<std::string> digests;
  bool has_all_entries = true;
  // Whether it is a revision, and not the work of an acquire or a delete.
  bool is_transform = false;
};

}  // namespace kerf
