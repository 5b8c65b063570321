#pragma once

#include "absl/status/status.h"
#include "client/cli/flags.h"

// Results go to stdout, all else to stderr.
namespace kerf::cli {

absl::Status Link(const Flags& flags);
absl::Status Prune(const Flags& flags);
absl::Status Transform(const Flags& flags);
absl::Status Explain(const Flags& flags);
absl::Status Verify(const Flags& flags);
absl::Status Tune(const Flags& flags);
absl::Status Shapes(const Flags& flags);
absl::Status Convert(const Flags& flags);
absl::Status Models(const Flags& flags);
absl::Status Promote(const Flags& flags);
absl::Status Rollback(const Flags& flags);
absl::Status Graphs(const Flags& flags);
absl::Status Delete(const Flags& flags);
absl::Status CollectGarbage(const Flags& flags);

}  // namespace kerf::cli
