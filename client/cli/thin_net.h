#pragma once

#include <string>
#include <vector>

#include "client/cli/flags.h"
#include "client/cli/request.h"

// Nets that a transform has returned.
namespace kerf::cli {

// Those of the net's Onnxifi ops that kerf made. Empty for a source.
std::vector<std::string> PayloadsOf(const Job& job);

// `kerf explain` for such a net: lists its graphs, and whether the service has them.
absl::Status ExplainThin(const Flags& flags, std::vector<std::string> payloads);

}  // namespace kerf::cli
