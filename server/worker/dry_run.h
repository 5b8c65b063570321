#pragma once

#include <functional>

#include "absl/status/status.h"
#include "core/backend.h"

// After a crash while planning, a worker plans again and tries out each question in a copy of
// itself, so that the crash costs only the op that causes it.
namespace kerf {

// Does `work` in a forked process, and discards the result. UNIMPLEMENTED if that process crashes.
// No other thread may be at work in this one.
absl::Status DryRun(const std::function<void()>& work);

// Refuses the questions that crash another backend, which must outlive it.
class DryRunBackend final : public Backend {
 public:
  explicit DryRunBackend(const Backend& inner) : inner_(inner) {}

  const std::string& name() const override { return inner_.name(); }
  const std::string& version() const override { return inner_.version(); }
  const BackendTraits& traits() const override { return inner_.traits(); }
  absl::Status Supports(std::string_view model) const override;
  absl::StatusOr<std::string> InferTypes(std::string_view model) const override;

 private:
  const Backend& inner_;
};

}  // namespace kerf
