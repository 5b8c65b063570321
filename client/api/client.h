#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/dtype.h"
#include "client/api/credentials.h"
#include "kerf/v1/compiler.pb.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace kerf {

// A weight's packed elements, which need not be in memory.
struct WeightReader {
  // For bytes that outlive the reader.
  static WeightReader Of(std::string_view bytes);
  // Gives `consume` the elements piece by piece; an empty weight is one empty piece.
  absl::Status ForEachPiece(const std::function<absl::Status(std::string)>& consume) const;

  uint64_t size = 0;
  std::function<absl::StatusOr<std::string>(uint64_t offset, size_t size)> read;
};
using WeightReaders = std::map<std::string, WeightReader>;  // By digest.
using UploadProgress = std::function<void(int64_t sent, int64_t total)>;

// The C++ client of kerf.v1.CompilerService. Thread-safe. If the server is down, a call fails after
// a second, with the address. If it goes away during a call, all but Rollback and the deletes try
// again. Errors have the server's typed reason: see base/reason.h.
class Client {
 public:
  // `address` is HOST:PORT or unix:PATH. Connects at the first call. `timeout` is how long calls
  // try again.
  static absl::StatusOr<Client> For(const std::string& address, const Credentials& credentials = {},
                                    std::chrono::milliseconds timeout = kDefaultTimeout);
  // For a channel of the caller's own, whose calls are tried once.
  Client(std::shared_ptr<grpc::Channel> channel, std::string address,
         std::string authorization = "");

  const std::string& address() const { return address_; }

  absl::StatusOr<v1::TransformResponse> Transform(const v1::TransformRequest& request) const;
  // For a response with a pending_id, once its weights are uploaded.
  absl::StatusOr<v1::FinishTransformResponse> FinishTransform(
      const v1::FinishTransformRequest& request, std::string_view affinity) const;
  // Uploads those of the weights that the server lacks. Returns how many bytes it sent.
  absl::StatusOr<int64_t> UploadWeights(const WeightReaders& weights, std::string_view affinity,
                                        const UploadProgress& progress = {}) const;
  // Runs the live revision of "<model_id>" or the latest version of "<model_id>:<position>", on
  // tensors of numbers, and lends each output to `sink`.
  absl::Status Run(const std::string& name, std::span<const TensorView> inputs,
                   std::string_view affinity,
                   const std::function<void(const TensorView&)>& sink) const;
  absl::StatusOr<v1::ListGraphsResponse> ListGraphs() const;
  absl::StatusOr<v1::ListBackendsResponse> ListBackends() const;
  absl::StatusOr<v1::CheckPartitionsResponse> CheckPartitions(
      const v1::CheckPartitionsRequest& request, std::string_view affinity) const;

  absl::StatusOr<v1::ListModelsResponse> ListModels(const v1::ListModelsRequest& request) const;
  absl::StatusOr<v1::PromoteResponse> Promote(const v1::PromoteRequest& request) const;
  absl::StatusOr<v1::RollbackResponse> Rollback(const v1::RollbackRequest& request) const;
  absl::StatusOr<v1::DeleteRevisionResponse> DeleteRevision(
      const v1::DeleteRevisionRequest& request) const;

  absl::StatusOr<v1::LinkResponse> Link(const v1::LinkRequest& request) const;
  // Writes a part or a weight into `file`, and returns its size. DATA_LOSS unless what arrived has
  // that digest. After an error, the file is of no use.
  absl::StatusOr<int64_t> FetchFile(const std::string& sha256, const std::filesystem::path& file,
                                    std::string_view affinity) const;

  absl::StatusOr<v1::DeleteModelResponse> DeleteModel(const v1::DeleteModelRequest& request) const;
  absl::StatusOr<v1::CollectGarbageResponse> CollectGarbage(
      const v1::CollectGarbageRequest& request) const;

 private:
  template <typename Method, typename Request, typename Response>
  absl::StatusOr<Response> Unary(Method method, const Request& request, Response response,
                                 std::string_view affinity = "") const;
  template <typename Attempt>
  auto Retry(Attempt attempt) const;
  absl::StatusOr<int64_t> UploadOnce(const WeightReaders& weights, std::string_view affinity,
                                     const UploadProgress& progress) const;
  absl::StatusOr<int64_t> FetchOnce(const std::string& sha256, const std::filesystem::path& file,
                                    std::string_view affinity) const;
  void AddHeaders(grpc::ClientContext& context, std::string_view affinity) const;

  std::shared_ptr<grpc::Channel> channel_;
  std::string address_;
  std::string authorization_;
  std::optional<std::chrono::milliseconds> timeout_;
};

}  // namespace kerf
