#include <iostream>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "client/cli/request.h"
#include "client/cli/session.h"
#include "core/caffe2/init_net.h"
#include "server/embedded.h"

namespace kerf::cli {
namespace {

// Host ops of one type and reason share a line.
void PrintHostOps(const v1::Report& report) {
  constexpr size_t kMostLines = 10;
  std::vector<std::pair<std::string, std::string>> kinds;
  std::map<std::pair<std::string, std::string>, int> counts;
  for (const v1::Report::HostOp& op : report.host_ops()) {
    if (++counts[{op.type(), op.reason()}] == 1) kinds.emplace_back(op.type(), op.reason());
  }
  for (size_t i = 0; i < std::min(kinds.size(), kMostLines); ++i) {
    std::cout << "  host: " << counts[kinds[i]] << " " << Printable(kinds[i].first) << ": "
              << Printable(kinds[i].second) << '\n';
  }
  if (kinds.size() > kMostLines) {
    std::cout << "  host: " << kinds.size() - kMostLines << " more reasons; --report lists all\n";
  }
}

void PrintSummary(const v1::Report& report) {
  int64_t weight_bytes = 0;
  for (const v1::Report::Partition& partition : report.partitions())
    weight_bytes += partition.weight_bytes();
  const OpCounts ops = OpCounts::Of(report);
  std::cout << Printable(report.model_id()) << ": " << ops.offloaded << " of "
            << Count(ops.all, "op") << " offloaded in "
            << Count(report.partitions_size(), "partition") << " with " << FormatBytes(weight_bytes)
            << " of weights\n";
  for (const v1::Report::Partition& partition : report.partitions()) {
    if (partition.changed().empty()) continue;
    std::cout << "  partition " << partition.position()
              << " changed: " << Printable(absl::StrJoin(partition.changed(), ", ")) << '\n';
  }
  PrintHostOps(report);
}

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

absl::StatusOr<Upload> UploadAndFinish(const Flags& flags, const Job& job, const Client& client,
                                       const v1::TransformResponse& response) {
  KERF_ASSIGN_OR_RETURN(Upload upload, UploadHeldWeights(client, job, response.report()));
  if (response.pending_id().empty()) {
    // A kerfd of the first release has no pending versions, and compiles at a second transform.
    if (upload.sent_bytes > 0)
      KERF_RETURN_IF_ERROR(Ask(client, job.request, flags, "compiling").status());
    return upload;
  }
  KERF_ASSIGN_OR_RETURN(bool ready, Finish(job, client, response, /*finish_on_upload=*/false));
  if (ready) return upload;
  // A compile may find weights damaged that the store seemed to have.
  KERF_ASSIGN_OR_RETURN(const Upload again, UploadHeldWeights(client, job, response.report()));
  upload.sent_bytes += again.sent_bytes;
  KERF_ASSIGN_OR_RETURN(ready, Finish(job, client, response, /*finish_on_upload=*/true));
  if (!ready) PrintWarning("the version is pending until the rest of its weights are uploaded");
  return upload;
}

absl::Status HandOverWeights(const Flags& flags, const Job& job, const Client& client,
                             const v1::TransformResponse& response) {
  const v1::Report& report = response.report();
  KERF_ASSIGN_OR_RETURN(const Upload upload, UploadAndFinish(flags, job, client, response));
  std::string place = "kerfd at " + Printable(flags.server);
  if (flags.server.empty()) {
    KERF_ASSIGN_OR_RETURN(const std::filesystem::path store, EmbeddedServer::DefaultStore());
    place = "the store " + Quote(store.string());
  }
  std::cerr << "kerf: " << place << " holds " << Count(report.held_weights_size(), "weight")
            << " of " << FormatBytes(upload.held_bytes) << " (" << FormatBytes(upload.sent_bytes)
            << " new)\n";
  return absl::OkStatus();
}

absl::Status CheckOutputNames(const Flags& flags) {
  const bool onnx = IsOnnxPath(flags.net);
  if (onnx != IsOnnxPath(flags.out)) {
    return Invalid("cannot write %s: %s", Quote(flags.out.string()),
                   onnx ? "a thin ONNX model must be named .onnx"
                        : "the result is a Caffe2 net, .pb or .pbtxt; 'kerf convert' writes ONNX");
  }
  if (std::error_code error; onnx && std::filesystem::equivalent(flags.net, flags.out, error)) {
    return Invalid("the thin model would replace %s, and so its weights; choose another -o",
                   Quote(flags.net.string()));
  }
  if (!onnx) KERF_RETURN_IF_ERROR(EncodingOf(flags.out).status());
  return flags.out_weights.empty() ? absl::OkStatus() : EncodingOf(flags.out_weights).status();
}

absl::StatusOr<std::vector<OutputFile>> Caffe2Files(const Flags& flags, const std::string& bytes,
                                                    Job& job) {
  std::vector<OutputFile> files;
  KERF_ASSIGN_OR_RETURN(const caffe2::Encoding encoding, EncodingOf(flags.out));
  if (encoding == caffe2::Encoding::kBinary && flags.out_weights.empty())
    return std::vector<OutputFile>{{flags.out, bytes}};
  KERF_ASSIGN_OR_RETURN(const caffe2::NetDef net,
                        caffe2::ParseNetDef(bytes, caffe2::Encoding::kBinary));
  KERF_ASSIGN_OR_RETURN(files.emplace_back(flags.out).contents, EncodeNet(net, flags.out));
  if (flags.out_weights.empty()) return files;
  PruneInitNet(job.init_net, BlobsNeededBy(net));
  KERF_ASSIGN_OR_RETURN(files.emplace_back(flags.out_weights).contents,
                        EncodeNet(job.init_net, flags.out_weights));
  return files;
}

}  // namespace

absl::Status Transform(const Flags& flags) {
  KERF_RETURN_IF_ERROR(CheckOutputNames(flags));
  KERF_ASSIGN_OR_RETURN(Job job, ReadJob(flags, v1::GOAL_UNSPECIFIED));
  KERF_RETURN_IF_ERROR(WriteDumps(flags.debug, {}));  // Its folder may be the others' too.
  // A name moves before the files are written, so it must not move for files that cannot be.
  for (const std::filesystem::path& path : {flags.out, flags.out_weights, flags.report}) {
    if (!path.empty()) KERF_RETURN_IF_ERROR(CheckWritable(path));
  }
  job.request.set_finish_explicitly(job.onnx || job.request.hold_weights());
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse response, Ask(*client, job.request, flags));
  KERF_ASSIGN_OR_RETURN(std::vector<OutputFile> files,
                        job.onnx ? job.onnx->FilesFor(response.onnx_model(), flags.out)
                                 : Caffe2Files(flags, response.caffe2_net(), job));
  if (response.report().held_weights_size() > 0) {
    KERF_RETURN_IF_ERROR(HandOverWeights(flags, job, *client, response));
  } else if (job.request.finish_explicitly() && !response.pending_id().empty()) {
    KERF_RETURN_IF_ERROR(Finish(job, *client, response, /*finish_on_upload=*/true).status());
  }
  if (!flags.report.empty()) {
    KERF_ASSIGN_OR_RETURN(files.emplace_back(flags.report).contents, ToJson(response.report()));
  }
  KERF_RETURN_IF_ERROR(WriteFiles(files));
  PrintWarnings(response.report());
  PrintSummary(response.report());
  return absl::OkStatus();
}

}  // namespace kerf::cli
