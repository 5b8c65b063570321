#pragma once

#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "base/digest.h"

namespace onnx {
class GraphProto;
class ModelProto;
class TensorProto;
}  // namespace onnx

// ONNX models whose weights are elsewhere: under a digest mark (see kDigestKey), or in a file.
namespace kerf {

void Mark(std::string_view digest, onnx::TensorProto& tensor);

// Points the tensor to a range of a file.
void SetExternal(const std::string& location, uint64_t offset, uint64_t size,
                 onnx::TensorProto& tensor);

// Fails if a mark has no digest.
absl::StatusOr<std::set<Digest>> MarkedWeights(onnx::ModelProto& model);

// Turns the inputs that `digests` has by name into marked initializers.
void MarkInputs(const std::map<std::string, Digest>& digests, onnx::GraphProto& graph);

// Takes the initializers out of the inputs, so that no caller can override them.
void FreezeInitializers(onnx::GraphProto& graph);

}  // namespace kerf
