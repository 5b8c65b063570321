#include <algorithm>
#include <deque>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "inference/inference.pb.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

using InputTensor = inference::ModelInferRequest::InferInputTensor;

absl::StatusOr<std::shared_ptr<const Version>> FindVersion(const Call& call, std::string_view model,
                                                           std::string_view version) {
  KERF_ASSIGN_OR_RETURN(const GraphName name, GraphName::Parse(model));
  return call.catalog.Find(name, version);
}

template <typename T, typename Field>
absl::StatusOr<std::string> Pack(const Field& field) {
  std::string bytes;
  bytes.reserve(field.size() * sizeof(T));
  for (const auto wide : field) {
    const auto element = static_cast<T>(wide);
    if constexpr (sizeof(T) < sizeof(wide)) {
      if (!std::in_range<T>(wide)) return Invalid("%d is out of range", wide);
    }
    bytes.append(reinterpret_cast<const char*>(&element), sizeof(T));
  }
  return bytes;
}

absl::StatusOr<std::string> PackContents(const inference::InferTensorContents& contents,
                                         DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kBool:    return Pack<bool>(contents.bool_contents());
    case DType::kInt8:    return Pack<int8_t>(contents.int_contents());
    case DType::kInt16:   return Pack<int16_t>(contents.int_contents());
    case DType::kInt32:   return Pack<int32_t>(contents.int_contents());
    case DType::kInt64:   return Pack<int64_t>(contents.int64_contents());
    case DType::kUInt8:   return Pack<uint8_t>(contents.uint_contents());
    case DType::kUInt16:  return Pack<uint16_t>(contents.uint_contents());
    case DType::kUInt32:  return Pack<uint32_t>(contents.uint_contents());
    case DType::kUInt64:  return Pack<uint64_t>(contents.uint64_contents());
    case DType::kFloat32: return Pack<float>(contents.fp32_contents());
    case DType::kFloat64: return Pack<double>(contents.fp64_contents());
    default: break;
  }
  // clang-format on
  return Invalid("its datatype must be sent in raw_input_contents");
}

// The views point into `request` and `packed`.
absl::StatusOr<std::vector<TensorView>> DecodeInputs(const inference::ModelInferRequest& request,
                                                     std::deque<std::string>& packed) {
  const bool raw = !request.raw_input_contents().empty();
  if (raw && request.raw_input_contents_size() != request.inputs_size()) {
    return Invalid("the request has %d inputs but %d raw_input_contents", request.inputs_size(),
                   request.raw_input_contents_size());
  }
  std::vector<TensorView> views;
  for (int i = 0; i < request.inputs_size(); ++i) {
    const InputTensor& input = request.inputs(i);
    const std::optional<DType> dtype = DTypeFromInferenceName(input.datatype());
    if (!dtype) {
      return Invalid("input %s has the unsupported datatype %s", Quote(input.name()),
                     Quote(input.datatype()));
    }
    if (raw && input.has_contents()) {
      return Invalid("input %s has both raw and typed contents", Quote(input.name()));
    }
    if (!raw) {
      absl::StatusOr<std::string> bytes = PackContents(input.contents(), *dtype);
      if (!bytes.ok()) return Within("input " + Quote(input.name()), bytes.status());
      packed.push_back(*std::move(bytes));
    }
    views.push_back({input.name(), *dtype, std::span(input.shape().data(), input.shape_size()),
                     raw ? request.raw_input_contents(i) : packed.back()});
  }
  return views;
}

absl::StatusOr<std::vector<size_t>> ChooseOutputs(const inference::ModelInferRequest& request,
                                                  const std::vector<Port>& ports) {
  std::vector<size_t> chosen;
  std::map<std::string_view, size_t> unchosen;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (request.outputs().empty()) {
      chosen.push_back(i);
    } else {
      unchosen[ports[i].name] = i;
    }
  }
  for (const auto& wanted : request.outputs()) {
    const auto entry = unchosen.extract(wanted.name());
    if (!entry) return Invalid("output %s is unknown or asked for twice", Quote(wanted.name()));
    chosen.push_back(entry.mapped());
  }
  return chosen;
}

void EncodePort(const Port& port, inference::ModelMetadataResponse::TensorMetadata& out) {
  out.set_name(port.name);
  out.set_datatype(Info(port.type.dtype).inference_name);
  for (const Dim& dim : port.type.dims) out.add_shape(dim.is_constant() ? dim.bound() : -1);
}

}  // namespace

absl::Status ServerLive(Service& /*service*/, const inference::ServerLiveRequest& /*request*/,
                        inference::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status ServerReady(Service& service, const inference::ServerReadyRequest& /*request*/,
                         inference::ServerReadyResponse& response) {
  response.set_ready(service.ready);
  return absl::OkStatus();
}

absl::Status ServerMetadata(Service& /*service*/,
                            const inference::ServerMetadataRequest& /*request*/,
                            inference::ServerMetadataResponse& response) {
  response.set_name("kerf");
  response.set_version(KERF_VERSION);
  return absl::OkStatus();
}

absl::Status ModelReady(const Call& call, const inference::ModelReadyRequest& request,
                        inference::ModelReadyResponse& response) {
  const auto version = FindVersion(call, request.name(), request.version());
  response.set_ready(version.ok() && call.catalog.CanRun(**version));
  return absl::OkStatus();
}

absl::Status ModelMetadata(const Call& call, const inference::ModelMetadataRequest& request,
                           inference::ModelMetadataResponse& response) {
  KERF_ASSIGN_OR_RETURN(const auto version, FindVersion(call, request.name(), request.version()));
  response.set_name(request.name());
  response.set_platform("kerf_" + version->backend.name());
  for (const auto& sibling : call.catalog.registry().VersionsOf(version->name())) {
    response.add_versions(sibling->id);
  }
  for (const Port& port : version->signature.inputs) EncodePort(port, *response.add_inputs());
  for (const Port& port : version->signature.outputs) EncodePort(port, *response.add_outputs());
  return absl::OkStatus();
}

absl::Status ModelInfer(const Call& call, const inference::ModelInferRequest& request,
                        inference::ModelInferResponse& response) {
  KERF_ASSIGN_OR_RETURN(const auto version,
                        FindVersion(call, request.model_name(), request.model_version()));
  if (const size_t size = request.ByteSizeLong();
      std::cmp_greater(size, call.service.limits().run_bytes)) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "the request has %d bytes; the limit for one run is %d (limits.run_bytes)", size,
                 call.service.limits().run_bytes);
  }
  const std::vector<Port>& ports = version->signature.outputs;
  std::deque<std::string> packed;
  KERF_ASSIGN_OR_RETURN(const std::vector<TensorView> inputs, DecodeInputs(request, packed));
  KERF_ASSIGN_OR_RETURN(const std::vector<size_t> chosen, ChooseOutputs(request, ports));
  KERF_ASSIGN_OR_RETURN(std::vector<Tensor> outputs,
                        call.catalog.Run(version, inputs, call.cancelled));

  int64_t bytes = 0;
  for (const size_t i : chosen) bytes += std::ssize(outputs[i].bytes);
  if (bytes > kMaxMessageBytes) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "the outputs have %d bytes; one run can return %d", bytes, kMaxMessageBytes);
  }
  response.set_model_name(request.model_name());
  response.set_model_version(version->id);
  response.set_id(request.id());
  for (const size_t i : chosen) {
    auto& out = *response.add_outputs();
    out.set_name(ports[i].name);
    out.set_datatype(Info(outputs[i].dtype).inference_name);
    out.mutable_shape()->Assign(outputs[i].dims.begin(), outputs[i].dims.end());
    response.add_raw_output_contents(std::move(outputs[i].bytes));
  }
  return absl::OkStatus();
}

}  // namespace kerf::calls
