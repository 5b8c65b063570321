#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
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

  SealedRecord Seal() const;
  // The same in every state that a transform can be in.
  std::string TransformId() const;
  // Of the entries that have them.
  std::vector<Digest> Weights() const;
  bool is_unready() const {
    return state == State::kPending || state == State::kAwaitingFinish || state == State::kFailed;
  }

  std::string model_id;
  // Without those that this server cannot read, such as for a backend that it lacks.
  std::vector<Entry> entries;
  // Null if it has none. In a ready record only its digests are kept, and the net stays on disk.
  std::shared_ptr<const store::v1::Record_Source> source;
  State state = State::kReady;
  std::string error;
  // Orders a model's records. In nanoseconds since 1970.
  int64_t time = 0;

  // The rest is known once it has been stored.
  FileInfo file;
  std::string transform_id;
  // The weights and the fingerprints that it needs.
  std::set<std::string> digests;
  bool has_all_entries = true;
};

}  // namespace kerf
