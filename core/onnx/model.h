#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"

namespace onnx {
class AttributeProto;
}  // namespace onnx

namespace kerf {

// Serializes a graph of ONNX ops whose values have distinct names. As ONNXIFI wants, weights are
// graph inputs. ONNX cannot say which inputs those are, or bound a dimension, so metadata_props do:
// "kerf.weight.<input>", whose value is empty or a lower precision, and "kerf.bound.<symbol>".
std::string WriteOnnx(const Graph& graph);

void WriteAttr(const std::string& name, const Attr& attr, onnx::AttributeProto& out);

// Reads and verifies a model like those that WriteOnnx makes. Refuses external data and pinned ops,
// so writing the result again gives a model that opens no file.
absl::StatusOr<Graph> ReadOnnx(std::string_view bytes);

inline constexpr std::string_view kWeightKeyPrefix = "kerf.weight.";
inline constexpr std::string_view kBoundKeyPrefix = "kerf.bound.";

}  // namespace kerf
