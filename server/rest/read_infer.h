#pragma once

#include <map>
#include <string>

#include "absl/status/status.h"

namespace inference {
class ModelInferRequest;
}  // namespace inference

namespace kerf::rest {

// Which outputs a caller wants after the JSON, and not in it.
struct BinaryOutputs {
  bool Has(const std::string& name) const {
    const auto own = by_name.find(name);
    return own == by_name.end() ? all : own->second;
  }

  bool all = false;
  std::map<std::string, bool> by_name;
};

// Reads the body of an inference request, whose first `json_bytes` are JSON. The inputs become
// raw_input_contents, of at most `most_bytes` in all. The body may move.
absl::Status ReadInfer(std::string& body, size_t json_bytes, int64_t most_bytes,
                       inference::ModelInferRequest& request, BinaryOutputs& binary);

}  // namespace kerf::rest
