#pragma once

#include "absl/status/status.h"
#include "core/options.h"

namespace kerf {

// Checks what can be said of a spec without the net: sizes, limits, and names given twice.
absl::Status CheckSpec(const Spec& spec);

}  // namespace kerf
