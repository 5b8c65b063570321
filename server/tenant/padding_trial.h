#pragma once

#include "server/tenant/graph_loader.h"

namespace kerf {

// For a version whose recipe pads. Runs made-up requests of several lengths both apart and joined,
// and fails with INVALID_ARGUMENT if the answers differ or none could be compared.
absl::Status TryPadding(const std::shared_ptr<const Version>& version, GraphLoader& loader,
                        const Cancelled& cancelled);

}  // namespace kerf
