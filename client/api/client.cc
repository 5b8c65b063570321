#include "client/api/client.h"

#include <grpcpp/grpcpp.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "base/address.h"
#include "base/digest.h"
#include "base/limits.h"
#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "inference/inference.grpc.pb.h"
#include "kerf/v1/compiler.grpc.pb.h"

namespace kerf {
namespace {

using Stub = v1::CompilerService::Stub;

// A transform may compile for minutes, so calls have no deadline. Pings find a dead server.
constexpr int kPingMilliseconds = 10'000;

// For a kerfd that was started just before the client.
constexpr std::chrono::seconds kStartUp(1);
constexpr std::chrono::milliseconds kPause(100);

// Marks an error that kerfd did not send, but gRPC or a proxy.
constexpr std::string_view kFromTransport = "kerf-from-transport";
// A proxy resets the stream of a replica that has died, which gRPC reports as INTERNAL. So does a
// kerfd of the first release with its own errors, so this is not for long.
constexpr int kMostRetriesAfterAReset = 2;

bool IsFromTransport(const absl::Status& status) {
  return status.GetPayload(kFromTransport).has_value();
}

absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context,
                      const std::string& address) {
  const auto code = static_cast<absl::StatusCode>(status.error_code());
  std::string message = Printable(status.error_message());
  const auto trailer = [&](std::string_view name) {
    const auto& trailers = context.GetServerTrailingMetadata();
    const auto found = trailers.find({name.data(), name.size()});
    return found == trailers.end() ? "" : std::string(found->second.data(), found->second.size());
  };
  absl::Status error(code, message);
  if (status.ok()) return error;
  if (!trailer(reason::kRequestIdKey).empty()) {
    const std::string why = trailer(reason::kKey);
    return why.empty() ? error : reason::With(why, error);
  }
  error.SetPayload(kFromTransport, {});
  if (code != absl::StatusCode::kUnavailable) return error;
  // gRPC's text is a chain of causes, and the last is the one that helps.
  if (const size_t colon = message.rfind(": "); colon != std::string::npos)
    message.erase(0, colon + 2);
  return Error(
      absl::StatusCode::kUnavailable,
      "cannot reach kerfd at %s: %s; start kerfd, or check the address and the KERF_TLS variables",
      Printable(address), message);
}

absl::StatusOr<std::string> ReadPem(const char* variable, const std::string& path) {
  if (path.empty()) return "";
  std::ostringstream text;
  if (text << std::ifstream(path).rdbuf()) return text.str();
  return Invalid("%s, %s, cannot be read", variable, Quote(path));
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ChannelCredentials(
    const Credentials& credentials) {
  if (!credentials.uses_tls()) return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions pem;
  KERF_ASSIGN_OR_RETURN(pem.pem_root_certs, ReadPem("KERF_TLS_CA", credentials.ca));
  KERF_ASSIGN_OR_RETURN(pem.pem_cert_chain, ReadPem("KERF_TLS_CERT", credentials.certificate));
  KERF_ASSIGN_OR_RETURN(pem.pem_private_key, ReadPem("KERF_TLS_KEY", credentials.key));
  return grpc::SslCredentials(pem);
}

}  // namespace

void Client::AddHeaders(grpc::ClientContext& context, std::string_view affinity) const {
  if (!affinity.empty())
    context.AddMetadata("kerf-affinity", PercentEncode(affinity.substr(0, kMaxIdBytes)));
  if (!authorization_.empty()) context.AddMetadata("authorization", authorization_);
}

template <typename Method, typename Request, typename Response>
absl::StatusOr<Response> Client::Unary(Method method, const Request& request, Response response,
                                       std::string_view affinity) const {
  grpc::ClientContext context;
  AddHeaders(context, affinity);
  const grpc::Status status = (Stub(channel_).*method)(&context, request, &response);
  KERF_RETURN_IF_ERROR(FromGrpc(status, context, address_));
  return response;
}

template <typename Attempt>
auto Client::Retry(Attempt attempt) const {
  using Clock = std::chrono::steady_clock;
  const bool reached =
      timeout_ && channel_->WaitForConnected(std::chrono::system_clock::now() + kStartUp);
  auto result = attempt();
  if (!reached) return result;
  const Clock::time_point deadline = Clock::now() + *timeout_;
  int resets = 0;
  const auto may_pass = [&](const absl::Status& status) {
    return absl::IsUnavailable(status) || (absl::IsInternal(status) && IsFromTransport(status) &&
                                           ++resets <= kMostRetriesAfterAReset);
  };
  for (auto pause = kPause; may_pass(result.status()) && Clock::now() < deadline;
       pause = std::min(2 * pause, 10 * kPause)) {
    std::this_thread::sleep_until(std::min(deadline, Clock::now() + pause));
    result = attempt();
  }
  return result;
}

WeightReader WeightReader::Of(std::string_view bytes) {
  return {bytes.size(), [bytes](uint64_t offset, size_t size) {
            return std::string(bytes.substr(offset, size));
          }};
}

absl::Status WeightReader::ForEachPiece(
    const std::function<absl::Status(std::string)>& consume) const {
  for (uint64_t at = 0; at == 0 || at < size; at += kUploadPieceBytes) {
    KERF_ASSIGN_OR_RETURN(std::string piece,
                          read(at, std::min<uint64_t>(size - at, kUploadPieceBytes)));
    KERF_RETURN_IF_ERROR(consume(std::move(piece)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Client> Client::For(const std::string& address, const Credentials& credentials,
                                   std::chrono::milliseconds timeout) {
  if (!IsWellFormedAddress(address)) {
    return Invalid("the server's address, %s, must be HOST:PORT or unix:PATH", Quote(address));
  }
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingMilliseconds);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kPause.count());
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 10 * kPause.count());
  // The libraries connect directly, and both must reach the same server.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::string target = IsUnixAddress(address) ? address : "dns:///" + address;
  if (IsUnixAddress(address)) arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, HostOf(address));
  KERF_ASSIGN_OR_RETURN(const auto transport, ChannelCredentials(credentials));
  Client client(grpc::CreateCustomChannel(target, transport, arguments), address,
                credentials.authorization);
  client.timeout_ = timeout;
  return client;
}

Client::Client(std::shared_ptr<grpc::Channel> channel, std::string address,
               std::string authorization)
    : channel_(std::move(channel)),
      address_(std::move(address)),
      authorization_(std::move(authorization)) {}

absl::StatusOr<v1::TransformResponse> Client::Transform(const v1::TransformRequest& request) const {
  if (const size_t size = request.ByteSizeLong(); size > kMaxMessageBytes) {
    return Invalid(
        "the net has %d bytes; the limit is %d, so keep its weights in an init net or in "
        "initializers",
        size, kMaxMessageBytes);
  }
  absl::StatusOr<v1::TransformResponse> response = Retry([&] {
    return Unary(&Stub::Transform, request, v1::TransformResponse(),
                 request.affinity().empty() ? request.model_id() : request.affinity());
  });
  // gRPC refuses a message that is far too large before kerfd can name the setting.
  const absl::Status& status = response.status();
  if (!absl::IsResourceExhausted(status) || !IsFromTransport(status) ||
      request.ByteSizeLong() < kUploadPieceBytes)
    return response;
  return Reworded(status, std::string(status.message()) + " (limits.net_bytes)");
}

absl::StatusOr<v1::FinishTransformResponse> Client::FinishTransform(
    const v1::FinishTransformRequest& request, std::string_view affinity) const {
  return Retry([&] {
    return Unary(&Stub::FinishTransform, request, v1::FinishTransformResponse(), affinity);
  });
}

absl::StatusOr<int64_t> Client::UploadWeights(const WeightReaders& weights,
                                              std::string_view affinity,
                                              const UploadProgress& progress) const {
  return Retry([&] { return UploadOnce(weights, affinity, progress); });
}

absl::StatusOr<int64_t> Client::UploadOnce(const WeightReaders& weights, std::string_view affinity,
                                           const UploadProgress& progress) const {
  v1::FindMissingWeightsRequest all;
  for (const auto& [digest, reader] : weights) all.add_sha256(digest);
  KERF_ASSIGN_OR_RETURN(
      const v1::FindMissingWeightsResponse missing,
      Unary(&Stub::FindMissingWeights, all, v1::FindMissingWeightsResponse(), affinity));
  grpc::ClientContext context;
  AddHeaders(context, affinity);
  v1::UploadWeightsResponse response;
  Stub stub(channel_);
  const auto writer = stub.UploadWeights(&context, &response);
  int64_t total = 0;
  for (const std::string& digest : missing.sha256()) {
    if (weights.contains(digest)) total += static_cast<int64_t>(weights.at(digest).size);
  }
  int64_t sent = 0;
  absl::Status status;
  for (const std::string& digest : missing.sha256()) {
    const auto weight = weights.find(digest);
    if (weight == weights.end() || !status.ok()) continue;
    v1::UploadWeightsRequest piece;
    piece.set_sha256(digest);
    piece.set_size(weight->second.size);
    status = weight->second.ForEachPiece([&](std::string data) {
      sent += std::ssize(data);
      if (progress) progress(sent, total);
      piece.set_data(std::move(data));
      // A failed write ends the stream, and Finish then says why.
      return writer->Write(std::exchange(piece, {})) ? absl::OkStatus() : absl::AbortedError("");
    });
  }
  writer->WritesDone();
  const absl::Status answer = FromGrpc(writer->Finish(), context, address_);
  KERF_RETURN_IF_ERROR(status.ok() || absl::IsAborted(status) ? answer : status);
  return sent;
}

absl::Status Client::Run(const std::string& name, std::span<const TensorView> inputs,
                         std::string_view affinity,
                         const std::function<void(const TensorView&)>& sink) const {
  inference::ModelInferRequest request;
  request.set_model_name(name);
  for (const TensorView& input : inputs) {
    inference::ModelInferRequest::InferInputTensor& tensor = *request.add_inputs();
    tensor.set_name(input.name);
    tensor.set_datatype(Info(input.dtype).inference_name);
    tensor.mutable_shape()->Assign(input.dims.begin(), input.dims.end());
    request.add_raw_input_contents(input.bytes);
  }
  const auto attempt = [&]() -> absl::StatusOr<inference::ModelInferResponse> {
    grpc::ClientContext context;
    AddHeaders(context, affinity);
    inference::ModelInferResponse answer;
    const grpc::Status status =
        inference::GRPCInferenceService::Stub(channel_).ModelInfer(&context, request, &answer);
    KERF_RETURN_IF_ERROR(FromGrpc(status, context, address_));
    return answer;
  };
  KERF_ASSIGN_OR_RETURN(const inference::ModelInferResponse response, Retry(attempt));
  for (int i = 0; i < response.outputs_size(); ++i) {
    const auto& output = response.outputs(i);
    const std::optional<DType> dtype = DTypeFromInferenceName(output.datatype());
    if (!dtype || i >= response.raw_output_contents_size() ||
        ByteSize(*dtype, output.shape()) != std::ssize(response.raw_output_contents(i)))
      return absl::InternalError("the server's answer is malformed");
    sink({output.name(), *dtype, output.shape(), response.raw_output_contents(i)});
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::ListGraphsResponse> Client::ListGraphs() const {
  return Retry(
      [&] { return Unary(&Stub::ListGraphs, v1::ListGraphsRequest(), v1::ListGraphsResponse()); });
}

absl::StatusOr<v1::ListBackendsResponse> Client::ListBackends() const {
  return Retry([&] {
    return Unary(&Stub::ListBackends, v1::ListBackendsRequest(), v1::ListBackendsResponse());
  });
}

absl::StatusOr<v1::CheckPartitionsResponse> Client::CheckPartitions(
    const v1::CheckPartitionsRequest& request, std::string_view affinity) const {
  return Retry([&] {
    return Unary(&Stub::CheckPartitions, request, v1::CheckPartitionsResponse(), affinity);
  });
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels(
    const v1::ListModelsRequest& request) const {
  return Retry([&] {
    return Unary(&Stub::ListModels, request, v1::ListModelsResponse(), request.model_id());
  });
}

absl::StatusOr<v1::PromoteResponse> Client::Promote(const v1::PromoteRequest& request) const {
  return Retry(
      [&] { return Unary(&Stub::Promote, request, v1::PromoteResponse(), request.model_id()); });
}

absl::StatusOr<v1::RollbackResponse> Client::Rollback(const v1::RollbackRequest& request) const {
  return Unary(&Stub::Rollback, request, v1::RollbackResponse(), request.model_id());
}

absl::StatusOr<v1::DeleteRevisionResponse> Client::DeleteRevision(
    const v1::DeleteRevisionRequest& request) const {
  return Unary(&Stub::DeleteRevision, request, v1::DeleteRevisionResponse(), request.model_id());
}

absl::StatusOr<v1::LinkResponse> Client::Link(const v1::LinkRequest& request) const {
  return Retry([&] { return Unary(&Stub::Link, request, v1::LinkResponse(), request.model_id()); });
}

absl::StatusOr<int64_t> Client::FetchFile(const std::string& sha256,
                                          const std::filesystem::path& file,
                                          std::string_view affinity) const {
  return Retry([&] { return FetchOnce(sha256, file, affinity); });
}

absl::StatusOr<int64_t> Client::FetchOnce(const std::string& sha256,
                                          const std::filesystem::path& file,
                                          std::string_view affinity) const {
  std::ofstream out(file, std::ios::binary);
  v1::FetchFileRequest request;
  request.set_sha256(sha256);
  grpc::ClientContext context;
  AddHeaders(context, affinity);
  Stub stub(channel_);
  const auto reader = stub.FetchFile(&context, request);
  Hasher hasher;
  int64_t bytes = 0;
  absl::Status written;
  for (v1::FetchFileResponse piece; reader->Read(&piece);) {
    hasher.Append(piece.data());
    bytes += std::ssize(piece.data());
    if (!written.ok() || out << piece.data() << std::flush) continue;
    written = absl::ErrnoToStatus(errno, "cannot write " + Quote(file.string()));
    context.TryCancel();
  }
  written.Update(FromGrpc(reader->Finish(), context, address_));
  KERF_RETURN_IF_ERROR(written);
  if (const Digest arrived = hasher.Finish(); arrived.hex() != sha256) {
    return Error(absl::StatusCode::kDataLoss, "kerfd at %s sent file %s with the digest %s",
                 Printable(address_), Printable(sha256), arrived.hex());
  }
  return bytes;
}

absl::StatusOr<v1::DeleteModelResponse> Client::DeleteModel(
    const v1::DeleteModelRequest& request) const {
  return Unary(&Stub::DeleteModel, request, v1::DeleteModelResponse(), request.model_id());
}

absl::StatusOr<v1::CollectGarbageResponse> Client::CollectGarbage(
    const v1::CollectGarbageRequest& request) const {
  return Retry([&] { return Unary(&Stub::CollectGarbage, request, v1::CollectGarbageResponse()); });
}

}  // namespace kerf
