#pragma once

#include <functional>

#include "absl/status/status.h"
#include "server/service.h"

namespace kerf::v1 {
class AcquireGraphRequest;
class AcquireGraphResponse;
class FindMissingWeightsRequest;
class FindMissingWeightsResponse;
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

// The RPCs, message in and message out, free of gRPC. The protos say what each does.
namespace kerf::calls {

absl::Status Transform(Service& service, const v1::TransformRequest& request,
                       v1::TransformResponse& response);
absl::Status FindMissingWeights(Service& service, const v1::FindMissingWeightsRequest& request,
                                v1::FindMissingWeightsResponse& response);
// `next` reads the stream, and returns false at its end.
absl::Status UploadWeights(Service& service,
                           const std::function<bool(v1::UploadWeightsRequest&)>& next);
absl::StatusOr<GraphCache::Lease> AcquireGraph(Service& service,
                                               const v1::AcquireGraphRequest& request,
                                               v1::AcquireGraphResponse& response);
absl::Status ListGraphs(Service& service, const v1::ListGraphsRequest& request,
                        v1::ListGraphsResponse& response);
absl::Status ListBackends(Service& service, const v1::ListBackendsRequest& request,
                          v1::ListBackendsResponse& response);

absl::Status ServerLive(Service& service, const inference::ServerLiveRequest& request,
                        inference::ServerLiveResponse& response);
absl::Status ServerReady(Service& service, const inference::ServerReadyRequest& request,
                         inference::ServerReadyResponse& response);
absl::Status ServerMetadata(Service& service, const inference::ServerMetadataRequest& request,
                            inference::ServerMetadataResponse& response);
absl::Status ModelReady(Service& service, const inference::ModelReadyRequest& request,
                        inference::ModelReadyResponse& response);
absl::Status ModelMetadata(Service& service, const inference::ModelMetadataRequest& request,
                           inference::ModelMetadataResponse& response);
absl::Status ModelInfer(Service& service, const inference::ModelInferRequest& request,
                        inference::ModelInferResponse& response);

}  // namespace kerf::calls
