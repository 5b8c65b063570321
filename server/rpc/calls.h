#pragma once

#include <functional>

#include "absl/status/status.h"
#include "server/service.h"

namespace kerf::v1 {
class AcquireGraphRequest;
class AcquireGraphResponse;
class CheckPartitionsRequest;
class CheckPartitionsResponse;
class CollectGarbageRequest;
class CollectGarbageResponse;
class DeleteModelRequest;
class DeleteModelResponse;
class DeleteRevisionRequest;
class DeleteRevisionResponse;
class FetchFileRequest;
class FetchFileResponse;
class FindMissingWeightsRequest;
class FindMissingWeightsResponse;
class FinishTransformRequest;
class FinishTransformResponse;
class LinkRequest;
class LinkResponse;
class ListBackendsRequest;
class ListBackendsResponse;
class ListGraphsRequest;
class ListGraphsResponse;
class ListModelsRequest;
class ListModelsResponse;
class PromoteRequest;
class PromoteResponse;
class RollbackRequest;
class RollbackResponse;
class TransformRequest;
class TransformResponse;
class UploadWeightsRequest;
}  // namespace kerf::v1

namespace inference {
class ModelConfigRequest;
class ModelConfigResponse;
class ModelInferRequest;
class ModelInferResponse;
class ModelMetadataRequest;
class ModelMetadataResponse;
class ModelReadyRequest;
class ModelReadyResponse;
class ModelStatisticsRequest;
class ModelStatisticsResponse;
class RepositoryIndexRequest;
class RepositoryIndexResponse;
class ServerLiveRequest;
class ServerLiveResponse;
class ServerMetadataRequest;
class ServerMetadataResponse;
class ServerReadyRequest;
class ServerReadyResponse;
}  // namespace inference

namespace kerf::calls {

// A call that was let in.
struct Call {
  Service& service;
  Tenant& tenant;
  Rights rights;
  Cancelled cancelled;
  tracing::Span span;
};

// The RPCs, message in and message out, free of gRPC and of HTTP. The protos say what each does.

absl::Status Transform(const Call& call, const v1::TransformRequest& request,
                       v1::TransformResponse& response);
absl::Status FinishTransform(const Call& call, const v1::FinishTransformRequest& request,
                             v1::FinishTransformResponse& response);
absl::Status FindMissingWeights(const Call& call, const v1::FindMissingWeightsRequest& request,
                                v1::FindMissingWeightsResponse& response);
// `next` reads the stream, and returns false at its end.
absl::Status UploadWeights(const Call& call,
                           const std::function<bool(v1::UploadWeightsRequest&)>& next);
absl::StatusOr<Usage::Lease> AcquireGraph(const Call& call, const v1::AcquireGraphRequest& request,
                                          v1::AcquireGraphResponse& response);
absl::Status ListGraphs(const Call& call, const v1::ListGraphsRequest& request,
                        v1::ListGraphsResponse& response);
absl::Status CheckPartitions(const Call& call, const v1::CheckPartitionsRequest& request,
                             v1::CheckPartitionsResponse& response);
absl::Status ListModels(const Call& call, const v1::ListModelsRequest& request,
                        v1::ListModelsResponse& response);
absl::Status Promote(const Call& call, const v1::PromoteRequest& request,
                     v1::PromoteResponse& response);
absl::Status Rollback(const Call& call, const v1::RollbackRequest& request,
                      v1::RollbackResponse& response);
absl::Status DeleteRevision(const Call& call, const v1::DeleteRevisionRequest& request,
                            v1::DeleteRevisionResponse& response);
absl::Status Link(const Call& call, const v1::LinkRequest& request, v1::LinkResponse& response);
// `send` writes to the stream, and returns false once that has ended.
absl::Status FetchFile(const Call& call, const v1::FetchFileRequest& request,
                       const std::function<bool(const v1::FetchFileResponse&)>& send);
absl::Status DeleteModel(const Call& call, const v1::DeleteModelRequest& request,
                         v1::DeleteModelResponse& response);
absl::Status CollectGarbage(const Call& call, const v1::CollectGarbageRequest& request,
                            v1::CollectGarbageResponse& response);
absl::Status ListBackends(const Call& call, const v1::ListBackendsRequest& request,
                          v1::ListBackendsResponse& response);

// These three need no token, and answer under any load.
absl::Status ServerLive(Service& service, const inference::ServerLiveRequest& request,
                        inference::ServerLiveResponse& response);
absl::Status ServerReady(Service& service, const inference::ServerReadyRequest& request,
                         inference::ServerReadyResponse& response);
absl::Status ServerMetadata(Service& service, const inference::ServerMetadataRequest& request,
                            inference::ServerMetadataResponse& response);
absl::Status ModelReady(const Call& call, const inference::ModelReadyRequest& request,
                        inference::ModelReadyResponse& response);
absl::Status ModelMetadata(const Call& call, const inference::ModelMetadataRequest& request,
                           inference::ModelMetadataResponse& response);
absl::Status ModelConfig(const Call& call, const inference::ModelConfigRequest& request,
                         inference::ModelConfigResponse& response);
absl::Status ModelStatistics(const Call& call, const inference::ModelStatisticsRequest& request,
                             inference::ModelStatisticsResponse& response);
absl::Status RepositoryIndex(const Call& call, const inference::RepositoryIndexRequest& request,
                             inference::RepositoryIndexResponse& response);
// Returns at once, and calls `done` from any thread. The messages must last until then.
void ModelInfer(const Call& call, const inference::ModelInferRequest& request,
                inference::ModelInferResponse& response, std::function<void(absl::Status)> done);

}  // namespace kerf::calls
