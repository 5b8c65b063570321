#pragma once

#include <list>

#include "server/compile/compiler.h"
#include "server/names/changes.h"
#include "server/names/name_index.h"
#include "server/runtime/runtime.h"
#include "server/tenant/usage.h"

namespace kerf {

// Joins a tenant's versions to the compiler and the runtime, which all tenants share. Thread-safe.
class GraphLoader {
 public:
  // All must outlive the loader, and that the runtime's loads.
  GraphLoader(const std::string& tenant, const Store& store, const NameIndex& names,
              const Usage& usage, Compiler& compiler, Runtime& runtime)
      : tenant_(tenant),
        store_(store),
        names_(names),
        usage_(usage),
        compiler_(compiler),
        runtime_(runtime) {}

  GraphKey KeyOf(const Digest& fingerprint) const { return {tenant_, fingerprint}; }
  Loadable LoadableOf(std::shared_ptr<const Version> version);
  absl::Status Load(std::shared_ptr<const Version> version, const Cancelled& cancelled) {
    return runtime_.Load(LoadableOf(std::move(version)), cancelled);
  }
  absl::Status Precompile(const Version& version) {
    return compiler_.Precompile(
        {version.executable, store_, tenant_, [] { return "new"; }, nullptr});
  }

  GraphCache::State StateOf(const Version& version) const {
    return runtime_.graphs().StateOf(KeyOf(version.fingerprint()));
  }
  bool IsQuarantined(const Version& version) const {
    return runtime_.faults().QuarantineLeft(KeyOf(version.fingerprint())).has_value();
  }
  // The weights and fingerprints of the loads in progress.
  std::set<std::string> DigestsBeingLoaded() const KERF_EXCLUDES(mutex_);

  // What differs from the closest version of its name. Logs that, if anything does.
  std::vector<Change> ExplainMiss(const Record::Entry& entry) const;

  Runtime& runtime() const { return runtime_; }

 private:
  absl::Status Obtain(const std::shared_ptr<const Version>& version, const LoadFiles& load)
      KERF_EXCLUDES(mutex_);
  std::string_view CauseOfCompile(const std::shared_ptr<const Version>& version) const;

  const std::string& tenant_;
  const Store& store_;
  const NameIndex& names_;
  const Usage& usage_;
  Compiler& compiler_;
  Runtime& runtime_;
  mutable Mutex mutex_;
  std::list<const Version*> loading_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf
