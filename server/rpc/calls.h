#pragma once

#include <functional>

#include "absl/status/status.h"
#include "server/service.h"

namespace kerf::v1 {
class AcquireGraphRequest;
class AcquireGraphResponse;
class CollectGarbageRequest;
class CollectGarbageResponse;
class DeleteModelRequest;
class DeleteModelResponse;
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
class TransformRequest;
class TransformResponse;
class UploadWeightsRequest;
}  // namespace kerf::v1

namespace inference {
class ModelInferRequest;
class ModelInferResponse;
class ModelMetadataRequest;
class ModelMetadataResponse;
class ModelReadyRequest;
class ModelReadyResponse;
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
};

// The RPCs, message in and message out, free of gRPC. The protos say what each does.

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
// Returns at once, and calls `done` from any thread. The messages must last until then.
void ModelInfer(const Call& call, const inference::ModelInferRequest& request,
                inference::ModelInferResponse& response, std::function<void(absl::Status)> done);

}  // namespace kerf::calls
