#pragma once

#include <string>

#include "base/digest.h"

namespace kerf {

// One tenant's executable. Tenants share none, so that one cannot learn what another has.
struct GraphKey {
  std::string tenant;
  Digest fingerprint;

  auto operator<=>(const GraphKey&) const = default;
};

}  // namespace kerf
