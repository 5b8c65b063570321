#pragma once

#include "client/cli/link/source.h"

namespace kerf::cli {

// Lowers the source's weights as the job's recipe says. Fails for what a linked model cannot hold.
absl::Status ApplyRecipe(const Flags& flags, const Job& job, LinkSource& source);

// Whether stock ONNX Runtime on the CPU stands for a backend of this version.
bool IsLinkable(std::string_view backend_version);

}  // namespace kerf::cli
