#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/engine.h"
#include "core/options.h"
#include "server/graph_cache.h"
#include "server/metrics.h"
#include "server/name_table.h"
#include "server/store.h"

namespace kerf {

// The graphs that a server offers: names lead to versions, versions to compiled graphs, and the
// store backs both. Thread-safe.
class Catalog {
 public:
  struct Registration {
    std::string payload;
    // In the order of the payload's weights; nothing if some are not known.
    std::optional<std::vector<Digest>> weights;
  };

  struct Acquired {
    std::shared_ptr<const Version> version;
    GraphCache::Lease lease;
  };

  // All three must outlive the catalog.
  Catalog(const Store& store, std::span<const std::unique_ptr<Engine>> engines, Metrics& metrics)
      : store_(store), engines_(engines), metrics_(metrics) {}

  // Learns the names that the store has records of. Compiles nothing.
  absl::Status Restore();

  // Records the partitions, all at once. With `compile`, first compiles those whose weights the
  // store holds.
  absl::Status Register(std::span<const Registration> partitions, bool compile);

  // `weights` are the host's, by name and each with its digest. FAILED_PRECONDITION means that the
  // store lacks one.
  absl::StatusOr<Acquired> Acquire(const std::string& payload, std::span<const WeightInfo> weights);

  // Checks the inputs against the version's types and bounds, compiles the graph if it is not in
  // memory, and returns the outputs in the order of the version's signature.
  absl::StatusOr<std::vector<Tensor>> Run(const Version& version,
                                          std::span<const TensorView> inputs);

  // Whether Run has all that it needs.
  bool CanRun(const Version& version) const;

  const NameTable& names() const { return names_; }
  const GraphCache& graphs() const { return graphs_; }

 private:
  // The version is null for a partition whose weights are not known.
  struct Entry {
    GraphName name;
    std::shared_ptr<const Version> version;
  };

  absl::StatusOr<Entry> Resolve(Payload payload, std::optional<std::vector<Digest>> weights) const;
  absl::StatusOr<Entry> Resolve(const Registration& partition) const;
  void Publish(const Entry& entry);
  absl::StatusOr<GraphCache::Handle> GraphOf(const Version& version);
  absl::StatusOr<GraphCache::Handle> Compile(const Version& version);

  const Store& store_;
  std::span<const std::unique_ptr<Engine>> engines_;
  Metrics& metrics_;
  NameTable names_;
  GraphCache graphs_;
};

}  // namespace kerf
