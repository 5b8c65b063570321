#pragma once

#include "absl/status/statusor.h"

namespace kerf {

// Loads one of kerf's own modules for good, and returns its entry. `file` is as for BundledFile.
absl::StatusOr<void*> LoadModule(const char* file, const char* entry);

}  // namespace kerf
