#include "client/transport/messages.h"

#include <algorithm>
#include <new>

#include "base/string_ops.h"
#include "client/transport/rpc_error.h"
#include "inference/inference.upb.h"
#include "kerf/payload/v1/payload.upb.h"
#include "kerf/v1/compiler.upb.h"
#include "upb/mem/arena.hpp"

namespace kerf::transport {
namespace {

// upb would copy these fields, so they are written without it.
constexpr uint32_t kUploadDataField = 3;
constexpr uint32_t kRawInputContentsField = 7;

// upb borrows these, so what they point to must last until the message is serialized.
upb_StringView Borrow(std::string_view text) { return {text.data(), text.size()}; }
std::string_view View(upb_StringView text) { return {text.data, text.size}; }

// upb reports a lack of memory with null or false.
template <typename T>
T Allocated(T result) {
  if (!result) throw std::bad_alloc();
  return result;
}

template <typename Message>
std::string Serialize(char* (*serialize)(const Message*, upb_Arena*, size_t*),
                      const std::type_identity_t<Message>* message, upb::Arena& arena) {
  size_t size = 0;
  const char* bytes = Allocated(serialize(message, arena.ptr(), &size));
  return {bytes, size};
}

// The message's strings point into `bytes`.
template <typename Parser>
auto* TryParse(Parser parse, std::string_view bytes, upb::Arena& arena) {
  return parse(bytes.data(), bytes.size(), nullptr, kUpb_DecodeOption_AliasString, arena.ptr());
}

void RequireWellFormed(bool holds) {
  if (!holds) throw RpcError(Code::kInternal, "the server's answer is malformed");
}

template <typename Parser>
auto* Parse(Parser parse, std::string_view bytes, upb::Arena& arena) {
  auto* message = TryParse(parse, bytes, arena);
  RequireWellFormed(message != nullptr);
  return message;
}

template <typename Getter, typename Message>
auto Repeated(Getter get, const Message* message) {
  size_t size = 0;
  const auto* items = get(message, &size);
  return std::span(items, size);
}

bool FillsItsShape(const WireTensor& tensor) {
  if (const std::optional<DType> dtype = DTypeFromInferenceName(tensor.datatype))
    return ByteSize(*dtype, tensor.dims) == std::ssize(tensor.bytes);
  const std::optional<int64_t> count = string_ops::CountElements(tensor.bytes);
  return tensor.datatype == string_ops::kDatatype && count &&
         count == ByteSize(DType::kUInt8, tensor.dims);
}

}  // namespace

std::optional<std::string> AffinityOfPayload(std::string_view payload) {
  upb::Arena arena;
  const auto* trailer = TryParse(kerf_payload_v1_Trailer_parse_ex, payload, arena);
  if (trailer == nullptr || !kerf_payload_v1_Trailer_has_ids(trailer)) return std::nullopt;
  return std::string(View(kerf_payload_v1_Ids_affinity(kerf_payload_v1_Trailer_ids(trailer))));
}

Outgoing EncodeFindMissing(std::span<const HashedWeight> weights) {
  upb::Arena arena;
  auto* request = Allocated(kerf_v1_FindMissingWeightsRequest_new(arena.ptr()));
  for (const HashedWeight& weight : weights) {
    Allocated(kerf_v1_FindMissingWeightsRequest_add_sha256(request, Borrow(weight.digest.hex()),
                                                           arena.ptr()));
  }
  return Outgoing(Serialize(kerf_v1_FindMissingWeightsRequest_serialize, request, arena));
}

std::vector<std::string> DecodeFindMissing(std::string_view response) {
  upb::Arena arena;
  const auto* message = Parse(kerf_v1_FindMissingWeightsResponse_parse_ex, response, arena);
  std::vector<std::string> digests;
  for (const upb_StringView hex : Repeated(kerf_v1_FindMissingWeightsResponse_sha256, message)) {
    digests.emplace_back(View(hex));
  }
  return digests;
}

Outgoing EncodeUploadPiece(const HashedWeight& weight, size_t offset, size_t size) {
  upb::Arena arena;
  auto* piece = Allocated(kerf_v1_UploadWeightsRequest_new(arena.ptr()));
  if (offset == 0) {
    kerf_v1_UploadWeightsRequest_set_sha256(piece, Borrow(weight.digest.hex()));
    kerf_v1_UploadWeightsRequest_set_size(piece, weight.tensor.bytes.size());
  }
  Outgoing message(Serialize(kerf_v1_UploadWeightsRequest_serialize, piece, arena));
  message.BorrowAsField(kUploadDataField, weight.tensor.bytes.substr(offset, size));
  return message;
}

std::string EncodeAcquire(std::string_view payload, std::span<const HashedWeight> weights) {
  upb::Arena arena;
  auto* request = Allocated(kerf_v1_AcquireGraphRequest_new(arena.ptr()));
  kerf_v1_AcquireGraphRequest_set_payload(request, Borrow(payload));
  for (const auto& [tensor, digest] : weights) {
    auto* weight = Allocated(kerf_v1_AcquireGraphRequest_add_weights(request, arena.ptr()));
    kerf_v1_Weight_set_name(weight, Borrow(tensor.name));
    kerf_v1_Weight_set_dtype(weight, Borrow(Info(tensor.dtype).name));
    kerf_v1_Weight_set_sha256(weight, Borrow(digest.hex()));
    for (const int64_t dim : tensor.dims)
      Allocated(kerf_v1_Weight_add_dims(weight, dim, arena.ptr()));
  }
  return Serialize(kerf_v1_AcquireGraphRequest_serialize, request, arena);
}

ModelVersion DecodeAcquire(std::string_view response) {
  upb::Arena arena;
  const auto* message = Parse(kerf_v1_AcquireGraphResponse_parse_ex, response, arena);
  ModelVersion model{std::string(View(kerf_v1_AcquireGraphResponse_model_name(message))),
                     std::string(View(kerf_v1_AcquireGraphResponse_model_version(message)))};
  for (const upb_StringView name : Repeated(kerf_v1_AcquireGraphResponse_inputs, message))
    model.inputs.emplace_back(View(name));
  model.max_run_bytes = kerf_v1_AcquireGraphResponse_max_run_bytes(message);
  return model;
}

Outgoing EncodeWireInfer(const ModelVersion& model, std::span<const WireTensor> inputs) {
  upb::Arena arena;
  auto* request = Allocated(inference_ModelInferRequest_new(arena.ptr()));
  inference_ModelInferRequest_set_model_name(request, Borrow(model.name));
  inference_ModelInferRequest_set_model_version(request, Borrow(model.version));
  for (const WireTensor& tensor : inputs) {
    auto* input = Allocated(inference_ModelInferRequest_add_inputs(request, arena.ptr()));
    inference_ModelInferRequest_InferInputTensor_set_name(input, Borrow(tensor.name));
    inference_ModelInferRequest_InferInputTensor_set_datatype(input, Borrow(tensor.datatype));
    for (const int64_t dim : tensor.dims) {
      Allocated(inference_ModelInferRequest_InferInputTensor_add_shape(input, dim, arena.ptr()));
    }
  }
  Outgoing message(Serialize(inference_ModelInferRequest_serialize, request, arena));
  for (const WireTensor& tensor : inputs)
    message.BorrowAsField(kRawInputContentsField, tensor.bytes);
  return message;
}

void DecodeWireInfer(std::string_view response,
                     const std::function<void(const WireTensor&)>& sink) {
  upb::Arena arena;
  const auto* message = Parse(inference_ModelInferResponse_parse_ex, response, arena);
  const auto outputs = Repeated(inference_ModelInferResponse_outputs, message);
  const auto contents = Repeated(inference_ModelInferResponse_raw_output_contents, message);
  RequireWellFormed(outputs.size() == contents.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const WireTensor output{
        View(inference_ModelInferResponse_InferOutputTensor_name(outputs[i])),
        View(inference_ModelInferResponse_InferOutputTensor_datatype(outputs[i])),
        Repeated(inference_ModelInferResponse_InferOutputTensor_shape, outputs[i]),
        View(contents[i])};
    RequireWellFormed(FillsItsShape(output));
    sink(output);
  }
}

Outgoing EncodeInfer(const ModelVersion& model, std::span<const TensorView> inputs) {
  std::vector<WireTensor> tensors;
  tensors.reserve(inputs.size());
  for (const TensorView& input : inputs)
    tensors.push_back({input.name, Info(input.dtype).inference_name, input.dims, input.bytes});
  return EncodeWireInfer(model, tensors);
}

void DecodeInfer(std::string_view response, const std::function<void(const TensorView&)>& sink) {
  DecodeWireInfer(response, [&](const WireTensor& output) {
    const std::optional<DType> dtype = DTypeFromInferenceName(output.datatype);
    RequireWellFormed(dtype.has_value());
    sink({output.name, dtype.value_or(DType::kUInt8), output.dims, output.bytes});
  });
}

}  // namespace kerf::transport
