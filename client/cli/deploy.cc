#include "client/cli/deploy.h"

#include <random>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"

namespace kerf::cli {
namespace {

// Returns whether the version is ready.
absl::StatusOr<bool> Finish(const Job& job, const Client& client,
                            const v1::TransformResponse& response, bool finish_on_upload) {
  v1::FinishTransformRequest request;
  request.set_model_id(response.report().model_id());
  request.set_pending_id(response.pending_id());
  request.set_finish_on_upload(finish_on_upload);
  const Progress progress("compiling");
  KERF_ASSIGN_OR_RETURN(const v1::FinishTransformResponse finished,
                        client.FinishTransform(request, AffinityOf(job, response.report())));
  return finished.missing_sha256().empty();
}

absl::Status UploadAndFinish(const Job& job, const Client& client,
                             const v1::TransformRequest& request, Deployed& deployed) {
  const v1::TransformResponse& response = deployed.response;
  Upload& upload = deployed.upload;
  KERF_ASSIGN_OR_RETURN(upload, UploadHeldWeights(client, job, response.report()));
  if (response.pending_id().empty()) {
    // A kerfd of the first release has no pending versions, and compiles at a second transform.
    const Progress progress("compiling");
    if (upload.sent_bytes > 0) KERF_RETURN_IF_ERROR(client.Transform(request).status());
    return absl::OkStatus();
  }
  KERF_ASSIGN_OR_RETURN(bool ready, Finish(job, client, response, /*finish_on_upload=*/false));
  if (ready) return absl::OkStatus();
  // A compile may find weights damaged that the store seemed to have.
  KERF_ASSIGN_OR_RETURN(const Upload again, UploadHeldWeights(client, job, response.report()));
  upload.sent_bytes += again.sent_bytes;
  KERF_ASSIGN_OR_RETURN(ready, Finish(job, client, response, /*finish_on_upload=*/true));
  deployed.is_pending = !ready;
  if (!ready) PrintWarning("the version is pending until the rest of its weights are uploaded");
  return absl::OkStatus();
}

std::string RandomId(std::string_view purpose) {
  std::random_device random;
  return absl::StrCat("kerf-", purpose, "-", absl::Hex(random()), absl::Hex(random()));
}

}  // namespace

absl::StatusOr<Deployed> Deploy(
    const Flags& flags, const Job& job, const Client& client, const v1::TransformRequest& request,
    const std::function<absl::Status(const v1::TransformResponse&)>& prepare) {
  Deployed deployed;
  KERF_ASSIGN_OR_RETURN(deployed.response, Ask(client, request, flags));
  const v1::TransformResponse& response = deployed.response;
  if (prepare) KERF_RETURN_IF_ERROR(prepare(response));
  if (response.report().held_weights_size() > 0) {
    KERF_RETURN_IF_ERROR(UploadAndFinish(job, client, request, deployed));
  } else if (request.finish_explicitly() && !response.pending_id().empty()) {
    KERF_ASSIGN_OR_RETURN(const bool ready,
                          Finish(job, client, response, /*finish_on_upload=*/true));
    deployed.is_pending = !ready;
  } else {
    deployed.is_pending = !response.pending_id().empty();
  }
  return deployed;
}

ScratchModel::ScratchModel(const Client& client, std::string_view purpose)
    : client_(client), id_(RandomId(purpose)), on_interrupt_([this] { Forget(); }) {}

void ScratchModel::Forget() const {
  v1::DeleteModelRequest request;
  request.set_model_id(id_);
  const absl::Status status = client_.DeleteModel(request).status();
  if (status.ok() || absl::IsNotFound(status) || absl::IsUnavailable(status)) return;
  PrintWarning(absl::StrCat("the server keeps the model ", Quote(id_), ": ", status.message()));
}

void Block(int position, v1::TransformRequest& request) {
  v1::PositionRange& range = *request.add_blocked_positions();
  range.set_first(position);
  range.set_last(position);
}

}  // namespace kerf::cli
