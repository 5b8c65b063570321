#include <algorithm>
#include <fstream>

#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "kerf/v1/compiler.pb.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/planning/decode.h"
#include "server/planning/source.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

using RecordPointer = std::shared_ptr<const Record>;

absl::StatusOr<RecordPointer> FindRevision(NameIndex& names, const v1::LinkRequest& request) {
  const std::string& model_id = request.model_id();
  KERF_ASSIGN_OR_RETURN(const auto history, names.Pull(model_id));
  KERF_ASSIGN_OR_RETURN(const Revision* revision,
                        history->revisions().Find(model_id, request.revision()));
  if (revision->record->is_unready()) return CheckIsReady(*revision);
  if (revision->record->source) return revision->record;
  return Error(absl::StatusCode::kFailedPrecondition,
               "the store has only the partitions of model %s, since kerf 0.1.0 transformed it "
               "or its weights were not given; transform it again, or link its file",
               Quote(model_id));
}

absl::StatusOr<RecordPointer> FindByDigest(NameIndex& names, const v1::LinkRequest& request) {
  KERF_RETURN_IF_ERROR(request.model_id().empty() ? names.Pull(RecordStore::Scope::kAll)
                                                  : names.Pull(request.model_id()).status());
  for (const auto& history : names.Histories()) {
    for (const RecordPointer& record : history->records()) {
      if (record->state == Record::State::kReady && record->source &&
          (record->source->sha256() == request.sha256() ||
           record->source->thin_sha256() == request.sha256()))
        return record;
    }
  }
  return absl::NotFoundError("no ready version was transformed from that model, or into it");
}

absl::StatusOr<MarkedModel> ReadSource(const Call& call, const Record& record) {
  KERF_ASSIGN_OR_RETURN(const std::string sealed, call.tenant.names().ReadSealed(record));
  store::v1::Record stored;
  UnsealRecord(sealed, stored);
  store::v1::Record::Source source = std::move(*stored.mutable_source());
  if (source.has_caffe2_request()) {
    v1::TransformRequest request;
    v1::TransformResponse converted;
    if (!request.ParseFromString(source.caffe2_request()))
      return absl::InternalError("a record's source is malformed");
    KERF_ASSIGN_OR_RETURN(const worker::v1::Response planned,
                          call.service.planner().Plan(request, call.tenant.name(), call.cancelled));
    if (!converted.ParseFromString(planned.planned()))
      return absl::InternalError("a worker's plan is malformed");
    KERF_ASSIGN_OR_RETURN(source, planning::SourceOfConverted(request, converted));
  }
  MarkedModel model{std::move(*source.mutable_onnx_model())};
  for (const std::string& hex : source.weight_sha256()) {
    KERF_ASSIGN_OR_RETURN(Digest digest, planning::DecodeDigest(hex));
    model.weights.push_back(std::move(digest));
  }
  return model;
}

}  // namespace

absl::Status Link(const Call& call, const v1::LinkRequest& request, v1::LinkResponse& response) {
  NameIndex& names = call.tenant.names();
  KERF_ASSIGN_OR_RETURN(const RecordPointer record, request.sha256().empty()
                                                        ? FindRevision(names, request)
                                                        : FindByDigest(names, request));
  KERF_ASSIGN_OR_RETURN(const Digest source, planning::DecodeDigest(record->source->sha256()));
  response.set_source_sha256(source.hex());
  const auto read_source = [&] { return ReadSource(call, *record); };
  if (request.source_only() || (!request.portable() && request.cpu() != CpuId())) {
    KERF_ASSIGN_OR_RETURN(MarkedModel model, read_source());
    response.set_onnx_model(std::move(model.bytes));
    return absl::OkStatus();
  }
  const LinkOptions options{request.portable(), request.kernels()};
  KERF_ASSIGN_OR_RETURN(
      const Manifest manifest,
      call.service.linker().Obtain(
          {source, options, record->model_id, call.tenant.store(), call.tenant.name(), read_source},
          call.cancelled));
  for (const Part& part : manifest.parts) {
    v1::LinkResponse::Part& out = *response.add_parts();
    out.set_sha256(part.digest.hex());
    out.set_bytes(part.bytes);
    out.set_crc32c(part.crc32c);
  }
  return absl::OkStatus();
}

absl::Status FetchFile(const Call& call, const v1::FetchFileRequest& request,
                       const std::function<bool(const v1::FetchFileResponse&)>& send) {
  KERF_ASSIGN_OR_RETURN(const Digest digest, planning::DecodeDigest(request.sha256()));
  const Store& store = call.tenant.store();
  // Once it is open, the collector may remove it.
  std::ifstream file(store.PathOf(Store::kParts, digest), std::ios::binary);
  if (!file.is_open()) {
    KERF_RETURN_IF_ERROR(store.FetchWeights({&digest, 1}));
    // No manifest covers a weight, and one that is set aside here can be uploaded again.
    KERF_RETURN_IF_ERROR(UnlessNotFound(store.VerifyWeight(digest).status()));
    file.open(store.PathOf(Store::kWeights, digest), std::ios::binary);
  }
  if (!file.is_open())
    return Error(absl::StatusCode::kNotFound, "the store has no file %s", digest.hex());
  v1::FetchFileResponse piece;
  std::string& data = *piece.mutable_data();
  while (file) {
    data.resize(kUploadPieceBytes);
    data.resize(file.read(data.data(), std::ssize(data)).gcount());
    if (file.bad()) return Error(absl::StatusCode::kDataLoss, "cannot read file %s", digest.hex());
    if (!send(piece)) return absl::CancelledError("the caller has gone");
    call.service.metrics.CountFetch(data.size());
  }
  return absl::OkStatus();
}

}  // namespace kerf::calls
