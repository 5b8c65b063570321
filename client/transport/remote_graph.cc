#include "client/transport/remote_graph.h"

#include <set>
#include <utility>

#include "base/limits.h"
#include "base/text.h"
#include "client/transport/lease_keeper.h"
#include "client/transport/pool.h"
#include "client/transport/python_lock.h"
#include "client/transport/retry.h"
#include "client/transport/tls.h"

namespace kerf::transport {
namespace {

constexpr std::string_view kFindMissing = "/kerf.v1.CompilerService/FindMissingWeights";
constexpr std::string_view kUpload = "/kerf.v1.CompilerService/UploadWeights";
constexpr std::string_view kInfer = "/inference.GRPCInferenceService/ModelInfer";

bool IsMissingWeight(const RpcError& error) {
  if (error.code() != Code::kFailedPrecondition) return false;
  const ErrorDetails details = error.details();
  // kerfd 0.1 gives no details, and has no other precondition.
  return details.reason == "MISSING_WEIGHT" ||
         (details.reason.empty() && details.request_id.empty());
}

}  // namespace

RemoteGraph::RemoteGraph(Settings settings, std::string_view payload,
                         std::span<const TensorView> weights, RunTimeout run_timeout)
    : settings_(std::move(settings)), run_timeout_(run_timeout) {
  const PythonUnlocked unlocked;
  const std::optional<std::string> affinity = AffinityOfPayload(payload);
  if (!affinity) {
    throw RpcError(Code::kInvalidArgument, "this Onnxifi op was not made by kerf transform");
  }
  affinity_ = PercentEncode(*affinity);
  if (!weights.empty()) InitializeOpenSsl();
  std::vector<HashedWeight> hashed;
  hashed.reserve(weights.size());
  for (const TensorView& weight : weights) hashed.push_back({weight, Digest::Of(weight.bytes)});
  lease_ = std::make_shared<Lease>(settings_, affinity_, EncodeAcquire(payload, hashed));
  Retry(settings_, [&] {
    // Keeps one connection open across the calls below.
    const std::shared_ptr<Connection> connection = SharedConnection(settings_);
    UploadMissing(hashed);
    try {
      lease_->Acquire();
    } catch (const RpcError& error) {
      if (hashed.empty() || !IsMissingWeight(error)) throw;
      // A weight that turns out to be damaged counts as missing from then on.
      UploadMissing(hashed);
      lease_->Acquire();
    }
  });
  KeepLease(lease_);
}

RemoteGraph::~RemoteGraph() {
  StopKeepingLease(*lease_);
  lease_->Release();
}

void RemoteGraph::Run(std::span<const TensorView> inputs,
                      const std::function<void(const TensorView&)>& sink) {
  size_t bytes = 0;
  for (const TensorView& input : inputs) bytes += input.bytes.size();
  if (const int64_t limit = lease_->model()->max_run_bytes; std::cmp_greater(bytes, limit)) {
    throw RpcError(Code::kResourceExhausted, "the inputs have " + std::to_string(bytes) +
                                                 " bytes; the limit for one run is " +
                                                 std::to_string(limit) + " (limits.run_bytes)");
  }
  const Deadline deadline = run_timeout_.FromNow();
  std::string response;
  Retry(
      settings_,
      [&] {
        if (!lease_->CheckHeld()) Reacquire(deadline);
        try {
          response = Infer(inputs, deadline);
        } catch (const RpcError& error) {
          if (error.code() != Code::kNotFound) throw;
          Reacquire(deadline);
          response = Infer(inputs, deadline);
        }
      },
      deadline);
  DecodeInfer(response, sink);
}

Call RemoteGraph::Start(std::string_view method) const {
  return {SharedConnection(settings_), method, affinity_};
}

void RemoteGraph::UploadMissing(std::span<const HashedWeight> weights) const {
  if (weights.empty()) return;
  Call find = Start(kFindMissing);
  find.Send(EncodeFindMissing(weights), /*last=*/true);
  const std::vector<std::string> digests = DecodeFindMissing(find.Finish());
  std::set<std::string_view> missing(digests.begin(), digests.end());
  if (missing.empty()) return;

  Call upload = Start(kUpload);
  for (const HashedWeight& weight : weights) {
    if (missing.erase(weight.digest.hex()) == 0) continue;
    for (size_t offset = 0; offset == 0 || offset < weight.tensor.bytes.size();
         offset += kUploadPieceBytes) {
      upload.Send(EncodeUploadPiece(weight, offset, kUploadPieceBytes), /*last=*/false);
    }
  }
  upload.Send({}, /*last=*/true);  // An empty piece, to end the stream on.
  upload.Finish();
}

// The keeper goes by the outcome: it must not repeat an acquire that has just failed for good.
void RemoteGraph::Reacquire(Deadline deadline) {
  try {
    lease_->Acquire(deadline);
  } catch (const RpcError& error) {
    if (IsTransient(error)) {
      KeepLease(lease_);
    } else if (!lease_->CheckHeld()) {
      StopKeepingLease(*lease_);
    }
    throw;
  }
  KeepLease(lease_);
}

std::string RemoteGraph::Infer(std::span<const TensorView> inputs, Deadline deadline) const {
  const std::shared_ptr<Connection> connection = SharedConnection(settings_, deadline);
  lease_->KeepOpen(connection);
  Call call(connection, kInfer, affinity_);
  call.Send(EncodeInfer(*lease_->model(), inputs), /*last=*/true);
  return call.Finish(deadline);
}

}  // namespace kerf::transport
