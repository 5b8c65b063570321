#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "backends/engine.h"
#include "backends/onnxifi/library.h"

namespace kerf::onnxifi {

// Loads the first backend of any ONNXIFI library, under the given name. Uses kerf's extensions if
// the library has them; without them, runs of one graph take turns. `options` are for
// kerfConfigureFunction.
absl::StatusOr<std::unique_ptr<Engine>> LoadEngine(std::string name,
                                                   const std::filesystem::path& path, Layout layout,
                                                   BackendTraits traits = {},
                                                   const std::string& options = "");

}  // namespace kerf::onnxifi
