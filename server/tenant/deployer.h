#pragma once

#include <array>

#include "server/tenant/graph_loader.h"

namespace kerf {

// Records a tenant's transforms and acquires, and deletes its models. A transform's record is
// *pending* until its weights are there and it has compiled, and only then *ready*, which moves its
// names. Thread-safe.
class Deployer {
 public:
  // All must outlive the deployer. Without `runs`, a record is ready once it has compiled,
  // unloaded.
  Deployer(const Store& store, NameIndex& names, GraphLoader& loader, bool runs)
      : store_(store), names_(names), loader_(loader), runs_(runs) {}

  struct Registered {
    int64_t revision = 0;
    // Empty unless weights are missing.
    std::string pending_id;
  };

  // Records a transform's partitions, all at once. The model must have been pulled.
  absl::StatusOr<Registered> Register(Record record, bool finish_explicitly,
                                      const Cancelled& cancelled);
  // Returns the weights that are missing. If none is, the record is ready.
  absl::StatusOr<std::vector<Digest>> Finish(const std::string& model_id,
                                             const std::string& pending_id, bool finish_on_upload,
                                             const Cancelled& cancelled);
  // Makes ready what it can of the model's records that wait for their weights alone, and that
  // `chosen` accepts. Failures are recorded or logged.
  void FinishPending(const History& history, const std::function<bool(const Record&)>& chosen,
                     const Cancelled& cancelled);

  // For a version that a host has acquired. It gets its name only if that was waiting for it: see
  // History::VacancyFor. Otherwise it is recorded only if nothing else would keep its weights.
  absl::Status NoteAcquired(const Record::Entry& entry);

  // NOT_FOUND if the model is not known. Returns whether it needs MarkDeleted.
  absl::StatusOr<bool> Delete(const std::string& model_id);
  // Keeps hosts from giving the model its names again.
  absl::Status MarkDeleted(const std::string& model_id);

  // Gets all into memory that the record needs to be ready.
  absl::Status Compile(const Record& record, const Cancelled& cancelled);
  // Held from reading a model's history to changing it, and never during a compile.
  Mutex& MutexOf(const std::string& model_id) {
    return mutexes_[std::hash<std::string>()(model_id) % mutexes_.size()];
  }

 private:
  // For a record whose weights were all there just now.
  absl::Status CompileAndCommit(const Record& record, bool must_exist, const Cancelled& cancelled);
  absl::Status Compile(const std::shared_ptr<const Version>& version, const Cancelled& cancelled);
  // Writes the transform in a new state, and removes its earlier unready records. With
  // `must_exist`, fails if it has been removed meanwhile.
  absl::Status Advance(Record record, Record::State state, bool must_exist);
  // Gives it the number of an equal transform, or else a new one.
  absl::Status Number(Record& record, const History& history);
  // The records that `written` has made pointless.
  void RemoveMoot(const Record& written);

  const Store& store_;
  NameIndex& names_;
  GraphLoader& loader_;
  const bool runs_;
  std::array<Mutex, 64> mutexes_;
};

}  // namespace kerf
