#pragma once

#include <set>

#include "client/cli/deploy.h"

namespace kerf::cli {

// A backend can accept an op and then fail to compile it. This bisects the job for the positions of
// such ops, by compiling parts of it as `scratch`. Empty if it finds no way to offload the rest.
absl::StatusOr<std::set<int>> FindUncompilableOps(const Flags& flags, const Job& job,
                                                  const Client& client,
                                                  const ScratchModel& scratch);

}  // namespace kerf::cli
