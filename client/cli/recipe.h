#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/accuracy.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {

// The part of a recipe's file that decides anything. docs/tuning.md has the format.
struct Recipe {
  // Changes when an older reader would misread the file.
  static constexpr int kVersion = 1;

  // Errors name the file.
  static absl::StatusOr<Recipe> Read(const std::filesystem::path& path);

  std::string model_sha256;
  AccuracyLimit limit;
  std::vector<v1::Tuning> partitions;
};

// Covers the net and its weights' digests, but no bound and no flag.
std::string ModelDigest(const v1::TransformRequest& request);

}  // namespace kerf::cli
