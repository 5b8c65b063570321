#include "client/transport/remote_graph.h"

#include <algorithm>
#include <set>
#include <thread>

#include "base/limits.h"
#include "base/text.h"
#include "client/transport/pool.h"

namespace kerf::transport {
namespace {

using std::chrono::milliseconds;

constexpr std::string_view kFindMissing = "/kerf.v1.CompilerService/FindMissingWeights";
constexpr std::string_view kUpload = "/kerf.v1.CompilerService/UploadWeights";
constexpr std::string_view kAcquire = "/kerf.v1.CompilerService/AcquireGraph";
constexpr std::string_view kInfer = "/inference.GRPCInferenceService/ModelInfer";

constexpr milliseconds kFirstPause(10);
constexpr milliseconds kLongestPause(1000);

// Runs `attempt`, and if it fails with `code`, runs `remedy` and tries once more.
void TryTwice(const std::function<void()>& attempt, Code code,
              const std::function<void()>& remedy) {
  try {
    attempt();
  } catch (const RpcError& error) {
    if (error.code() != code) throw;
    remedy();
    attempt();
  }
}

}  // namespace

RemoteGraph::RemoteGraph(Settings settings, std::string_view payload,
                         std::span<const TensorView> weights)
    : settings_(std::move(settings)) {
  const std::optional<std::string> affinity = AffinityOfPayload(payload);
  if (!affinity) {
    throw RpcError(Code::kInvalidArgument, "this Onnxifi op was not made by kerf transform");
  }
  affinity_ = PercentEncode(*affinity);
  std::vector<HashedWeight> hashed;
  hashed.reserve(weights.size());
  for (const TensorView& weight : weights) hashed.push_back({weight, Digest::Of(weight.bytes)});
  acquire_request_ = EncodeAcquire(payload, hashed);
  Retry(settings_, [&] {
    // Keeps one connection open across the calls below.
    const std::shared_ptr<Connection> connection = SharedConnection(settings_);
    UploadMissing(hashed);
    // A weight that turns out to be damaged counts as missing from then on.
    TryTwice([&] { Acquire(); }, Code::kFailedPrecondition, [&] { UploadMissing(hashed); });
  });
}

void RemoteGraph::Run(std::span<const TensorView> inputs,
                      const std::function<void(const TensorView&)>& sink) {
  size_t bytes = 0;
  for (const TensorView& input : inputs) bytes += input.bytes.size();
  if (const int64_t limit = lease_.load()->model.max_run_bytes; std::cmp_greater(bytes, limit)) {
    throw RpcError(Code::kResourceExhausted, "the inputs have " + std::to_string(bytes) +
                                                 " bytes; the limit for one run is " +
                                                 std::to_string(limit) + " (limits.run_bytes)");
  }
  std::string response;
  Retry(settings_, [&] {
    std::shared_ptr<const Lease> lease = lease_.load();
    if (!lease->stream->IsOpen()) lease = Acquire();
    const auto infer = [&] {
      Call call = Start(kInfer);
      call.Send(EncodeInfer(lease->model, inputs), /*last=*/true);
      response = call.Finish();
    };
    TryTwice(infer, Code::kNotFound, [&] { lease = Acquire(); });
  });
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

std::shared_ptr<const RemoteGraph::Lease> RemoteGraph::Acquire() {
  auto stream = std::make_unique<Call>(SharedConnection(settings_), kAcquire, affinity_);
  Outgoing request;
  request.Borrow(acquire_request_);
  stream->Send(std::move(request), /*last=*/true);
  ModelVersion model = DecodeAcquire(stream->Receive());
  auto lease = std::make_shared<const Lease>(std::move(stream), std::move(model));
  lease_.store(lease);
  return lease;
}

void Retry(const Settings& settings, const std::function<void()>& attempt) {
  using Clock = std::chrono::steady_clock;
  auto deadline = Clock::time_point::max();
  for (milliseconds pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    try {
      attempt();
      return;
    } catch (const RpcError& error) {
      const bool away = error.code() == Code::kUnavailable || error.code() == Code::kCancelled;
      if (!away && error.code() != Code::kKeepaliveTimeout) throw;
      deadline = std::min(deadline, Clock::now() + settings.timeout);
      if (!away || Clock::now() >= deadline) {
        if (error.from_server() && error.code() == Code::kUnavailable) throw;
        throw RpcError(Code::kUnavailable,
                       "cannot reach kerfd at " + Printable(settings.address) + ": " +
                           error.what() +
                           "; start kerfd, or check KERF_SERVER and the KERF_TLS variables");
      }
    }
    std::this_thread::sleep_until(std::min(deadline, Clock::now() + pause));
  }
}

}  // namespace kerf::transport
