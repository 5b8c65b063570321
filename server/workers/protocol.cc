#include "server/workers/protocol.h"

#include "base/status.h"
#include "core/model.h"

namespace kerf {

Command WorkerCommand(const Config::Backend& backend, int64_t max_memory_bytes) {
  return {BundledFile("libexec/kerf-worker"), backend.library,
          backend.layout == onnxifi::Layout::kFoxi ? "foxi" : "onnx",
          backend.traits.fixed_shapes ? "fixed" : "dynamic", std::to_string(max_memory_bytes)};
}

std::string CompileRequest(const Graph& graph, std::span<const std::string> weight_paths,
                           const std::string& folder) {
  worker::v1::Request request;
  worker::v1::Request::Compile& compile = *request.mutable_compile();
  compile.set_model(WriteModel(graph));
  compile.mutable_weight_paths()->Assign(weight_paths.begin(), weight_paths.end());
  compile.set_folder(folder);
  return request.SerializeAsString();
}

absl::StatusOr<worker::v1::Response> ParseResponse(const std::string& bytes) {
  worker::v1::Response response;
  if (!response.ParseFromString(bytes))
    return absl::InternalError("its process gave a malformed answer");
  KERF_RETURN_IF_ERROR(
      absl::Status(static_cast<absl::StatusCode>(response.code()), response.error()));
  return response;
}

bool IsSuccess(const std::string& response) { return ParseResponse(response).ok(); }

void EncodeTensor(const TensorView& tensor, worker::v1::Tensor& out) {
  out.set_dtype(static_cast<int>(tensor.dtype));
  out.mutable_dims()->Assign(tensor.dims.begin(), tensor.dims.end());
  out.set_data(tensor.bytes);
}

absl::StatusOr<std::vector<TensorView>> DecodeTensors(
    const google::protobuf::RepeatedPtrField<worker::v1::Tensor>& tensors) {
  std::vector<TensorView> views;
  for (const worker::v1::Tensor& tensor : tensors) {
    const std::optional<DType> dtype = DTypeFromOnnx(tensor.dtype());
    if (!dtype || ByteSize(*dtype, tensor.dims()) != std::ssize(tensor.data()))
      return absl::InternalError("a worker's tensor is malformed");
    views.push_back({"", *dtype, tensor.dims(), tensor.data()});
  }
  return views;
}

}  // namespace kerf
