#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cli/flags.h"
#include "client/cli/request.h"
#include "client/cli/verify/arrays.h"

namespace kerf::cli {

// In order. An ONNX sequence or map is its tensors, as "name[0]" and so on.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

struct Trial {
  std::string size;  // "smallest", "middle" or "largest"
  NamedTensors inputs;
  std::map<std::string, Strings> strings;
};

// What both nets are run on. Equal arguments give equal values.
struct Trials {
  // What an integer input gets if no op says what it needs.
  enum class Integers : uint8_t { kDrawn, kOnes };

  static absl::StatusOr<Trials> Make(const Flags& flags, const Job& job,
                                     const v1::Explanation& explanation, Integers integers);

  // Those of a Caffe2 net that no init net fills.
  NamedTensors weights;
  // Without repeats of a size.
  std::vector<Trial> runs;
};

}  // namespace kerf::cli
