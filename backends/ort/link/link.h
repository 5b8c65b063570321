#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/status.h"
#include "artifact/id.h"

namespace kerf::ort {

struct LinkJob {
  // An ONNX model, and the folder that has its marked weights under their digests.
  std::string_view model;
  std::filesystem::path weights;
  LinkOptions options;
  // Empty so far.
  std::filesystem::path folder;
};

// Writes the artifact of a model that stock ONNX Runtime opens with its default options, and that
// has the source's interface: see artifact/linked.h. Its graph is optimized where the bundled ONNX
// Runtime can do that, and otherwise stays as it came.
absl::Status Link(const LinkJob& job);

}  // namespace kerf::ort
