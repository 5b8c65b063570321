#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/backend.h"

namespace kerf {

struct Config {
  // The bundled backend, under a name and narrowed to some traits.
  struct Backend {
    std::string name = "ort";
    BackendTraits traits;
  };

  // In order of priority.
  std::vector<Backend> backends = std::vector<Backend>(1);
};

// Reads a JSON file. Errors name it and the key.
absl::StatusOr<Config> ReadConfig(const std::filesystem::path& path);

}  // namespace kerf
