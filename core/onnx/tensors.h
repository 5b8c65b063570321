#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/tensor.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace onnx {
class NodeProto;
class TensorProto;
}  // namespace onnx

namespace kerf {

// From raw_data or from the typed field. UNIMPLEMENTED for an element type that DType lacks.
absl::StatusOr<Tensor> ReadTensor(const onnx::TensorProto& proto);
void WriteTensor(const Tensor& tensor, onnx::TensorProto& proto);

// A client takes a weight's elements out of the model, and leaves their digest under this key of
// the tensor's metadata_props. The digest is empty if the client did not compute it.
inline constexpr std::string_view kDigestKey = "kerf.sha256";
// Nothing unless the elements were taken out.
std::optional<std::string> DigestMark(const onnx::TensorProto& proto);

bool IsExternal(const onnx::TensorProto& proto);

bool IsConstantOp(const onnx::NodeProto& node);
// The "value" attribute of a Constant op. Null for its other forms and for other ops.
onnx::TensorProto* ConstantValue(onnx::NodeProto& node);

// Visits every tensor in the message, wherever the format lets one stand. Stops at an error.
absl::Status ForEachTensor(google::protobuf::Message& message,
                           const std::function<absl::Status(onnx::TensorProto&)>& visit);

// ONNX Runtime would open the file, or read the memory address, that such a reference names.
absl::Status RefuseExternalData(google::protobuf::Message& message);

}  // namespace kerf
