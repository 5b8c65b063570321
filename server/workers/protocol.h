#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/config.h"
#include "server/workers/process.h"

namespace kerf {

// Runs kerf-worker on the backend's library.
Command WorkerCommand(const Config::Backend& backend, int64_t max_memory_bytes);

// With an empty `folder`, the worker keeps the graph.
std::string CompileRequest(const Graph& graph, std::span<const std::string> weight_paths,
                           const std::string& folder);

// The response, or the error in it.
absl::StatusOr<worker::v1::Response> ParseResponse(const std::string& bytes);
// After a failure, a process may not be sound any more.
bool IsSuccess(const std::string& response);

void EncodeTensor(const TensorView& tensor, worker::v1::Tensor& out);
// The views point into `tensors`.
absl::StatusOr<std::vector<TensorView>> DecodeTensors(
    const google::protobuf::RepeatedPtrField<worker::v1::Tensor>& tensors);

}  // namespace kerf
