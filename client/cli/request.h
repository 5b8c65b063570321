#pragma once

#include <map>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cli/accuracy.h"
#include "client/cli/flags.h"
#include "client/cli/onnx_file.h"
#include "core/ir/tensor.h"
#include "kerf/caffe2/netdef.pb.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {

// "data=1,3,224,224:float32"; the dims may also be written 1x3x224x224.
absl::StatusOr<v1::TensorBounds> ParseInputFlag(std::string_view text);

// "height=1024"
absl::StatusOr<std::pair<std::string, int64_t>> ParseDimFlag(std::string_view text);
absl::StatusOr<std::pair<std::string, double>> ParsePadFlag(std::string_view text);

// "3" or "7-9"
absl::StatusOr<v1::PositionRange> ParseBlockFlag(std::string_view text);

// What a command has read from its files.
struct Job {
  v1::TransformRequest request;
  // Null for a Caffe2 net.
  std::unique_ptr<OnnxFile> onnx;
  caffe2::NetDef init_net;
  // The weights whose values the init net holds, by name.
  std::map<std::string, Tensor> weights;
  // All that no output may replace.
  std::vector<std::filesystem::path> input_files;
  // The recipe's, if there is one.
  AccuracyLimit limit;
};

// Reads the net, the spec, the init net and the recipe. Flags override the spec, and both the init
// net. Fails if an output that the flags name would replace an input.
absl::StatusOr<Job> ReadJob(const Flags& flags, v1::Goal goal);

}  // namespace kerf::cli
