#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "client/cli/request.h"

namespace kerf::cli {

// What is to be linked.
struct LinkSource {
  // An ONNX model, a thin model or a Caffe2 net, as the flags give it.
  static absl::StatusOr<LinkSource> Read(const Flags& flags);
  // `job` has read that already. Its weights must outlive the source.
  static absl::StatusOr<LinkSource> Of(const Flags& flags, const Job& job);

  // An ONNX model whose weights are marked by their digests. Empty if a store has it.
  std::string model;
  // Those that its own files have.
  WeightReaders weights;
  // What a store would know it by, if that is known.
  std::string model_id;
  bool is_thin = false;
  // What a recipe has made of some of them, by name.
  std::shared_ptr<const std::map<std::string, Tensor>> derived;
  // Null unless this has read it.
  std::shared_ptr<const Job> job;
};

}  // namespace kerf::cli
