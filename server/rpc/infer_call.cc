#include <optional>
#include <thread>
#include <utility>

#include "base/status.h"
#include "inference/inference.pb.h"
#include "server/common/without_throwing.h"
#include "server/rpc/binding.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

// One ModelInfer call, from its request to its response.
class Inference : public std::enable_shared_from_this<Inference> {
 public:
  Inference(Call call, const inference::ModelInferRequest& request,
            inference::ModelInferResponse& response, std::function<void(absl::Status)> done)
      : call_(std::move(call)), request_(request), response_(response), done_(std::move(done)) {}

  void Start() {
    call_.span.Set("kerf.model", request_.model_name());
    std::optional<Target> known =
        FindKnownTarget(call_.tenant, request_.model_name(), request_.model_version());
    if (known && (!known->record || known->record->defaults->is_loaded())) {
      Submit(*std::move(known));
      return;
    }
    // The disk and the bucket must not block gRPC's own threads.
    const absl::Status started = WithoutThrowing([&] {
      std::thread(&Inference::FindAndSubmit, shared_from_this()).detach();
      return absl::OkStatus();
    });
    if (!started.ok()) done_(started);
  }

 private:
  void FindAndSubmit() {
    absl::StatusOr<Target> target = WithoutThrowing([this]() -> absl::StatusOr<Target> {
      const tracing::Within within(call_.span);
      KERF_ASSIGN_OR_RETURN(Target found, FindTarget(call_.tenant, request_.model_name(),
                                                     request_.model_version(), call_.cancelled));
      if (found.record) KERF_RETURN_IF_ERROR(found.record->defaults->Load(call_.tenant.store()));
      return found;
    });
    target.ok() ? Submit(*std::move(target)) : done_(target.status());
  }

  void Submit(Target target) {
    target_ = std::move(target);
    call_.span.Set("kerf.version", target_.version_id);
    absl::StatusOr<RunRequest> run = WithoutThrowing([this] { return Decode(); });
    times_.submitted = CallTimes::Clock::now();
    run.ok() ? call_.service.runtime().Submit(*std::move(run)) : Finish(run.status());
  }

  absl::StatusOr<RunRequest> Decode() {
    const int64_t limit = call_.service.limits().run_bytes;
    if (const size_t size = request_.ByteSizeLong(); std::cmp_greater(size, limit)) {
      return Error(absl::StatusCode::kResourceExhausted,
                   "the request has %d bytes; the limit for one run is %d (limits.run_bytes)", size,
                   limit);
    }
    KERF_ASSIGN_OR_RETURN(std::vector<uint32_t> outputs, binding_.ChooseOutputs());
    KERF_ASSIGN_OR_RETURN(std::vector<TensorView> inputs, binding_.BindInputs());
    call_.tenant.usage().NoteUse(target_.version);
    const auto done = [self = shared_from_this()](const auto& results) {
      self->Finish(results.ok() ? WithoutThrowing([&] { return self->Encode(*results); })
                                : self->WithOpNames(results.status()));
    };
    const tracing::Within within(call_.span);
    return RunRequest{call_.tenant.loader().LoadableOf(target_.version),
                      std::move(inputs),
                      std::move(outputs),
                      call_.cancelled,
                      done,
                      target_.version->source().recipe,
                      &times_.run};
  }

  absl::Status WithOpNames(const absl::Status& error) const {
    return Reworded(error, target_.version->source().op_names.RestoreIn(error.message()));
  }

  absl::Status Encode(std::span<const Block> results) {
    response_.set_model_name(request_.model_name());
    response_.set_model_version(target_.version_id);
    response_.set_id(request_.id());
    binding_.Encode(results, response_);
    return absl::OkStatus();
  }

  void Finish(const absl::Status& status) {
    times_.answered = CallTimes::Clock::now();
    call_.tenant.stats().Add(target_.name, target_.version_id, status.ok(), times_);
    if (call_.span.is_recording() && times_.run.requests > 0) {
      call_.span.StartChild("queue", times_.submitted).End(absl::OkStatus(), times_.run.started);
      const tracing::Span run = call_.span.StartChild("run", times_.run.started);
      run.Set("kerf.graph", target_.version->fingerprint().Short());
      run.Set("kerf.requests", static_cast<int64_t>(times_.run.requests));
      run.End(status, times_.run.ended);
    }
    done_(status);
  }

  const Call call_;
  const inference::ModelInferRequest& request_;
  inference::ModelInferResponse& response_;
  const std::function<void(absl::Status)> done_;
  CallTimes times_;
  Target target_;
  Binding binding_{target_, request_};
};

}  // namespace

void ModelInfer(const Call& call, const inference::ModelInferRequest& request,
                inference::ModelInferResponse& response, std::function<void(absl::Status)> done) {
  std::make_shared<Inference>(call, request, response, std::move(done))->Start();
}

}  // namespace kerf::calls
