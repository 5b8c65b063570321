#include <iostream>

#include "absl/strings/str_join.h"
#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/overwrite.h"
#include "client/cli/revision_name.h"
#include "client/cli/thin_net.h"
#include "client/cli/uncompilable.h"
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

void PrintSummary(const Flags& flags, const v1::Report& report) {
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
  // A Caffe2 net that no server has seen runs on whichever engine its host finds.
  const bool has_engine =
      report.partitions_size() > 0 && (IsOnnxPath(flags.net) || !flags.server.empty());
  if (has_engine) std::cout << "  engine: " << EnginesOf(report) << '\n';
  for (const v1::Report::Partition& partition : report.partitions()) {
    if (IsLowered(partition.precision()))
      std::cout << "  partition " << partition.position() << " is tuned to "
                << Printable(partition.precision()) << '\n';
  }
  if (!flags.out.empty()) PrintHostOps(report);
}

absl::Status PrintRevision(const Flags& flags, const Client& client, const Deployed& deployed) {
  const v1::Report& report = deployed.response.report();
  if (report.revision() == 0) return absl::OkStatus();
  std::string state = deployed.is_pending ? "pending" : "live";
  // What is staged may equal a revision that is live, or was.
  if (flags.stage) {
    KERF_ASSIGN_OR_RETURN(const v1::ListModelsResponse listing,
                          ListModels(client, report.model_id()));
    for (const auto& model : listing.models()) {
      for (const auto& revision : model.revisions()) {
        if (revision.number() == report.revision())
          state = revision.live() ? "live" : revision.state();
      }
    }
  }
  std::cout << "  revision " << report.revision() << " is " << Printable(state) << '\n';
  return absl::OkStatus();
}

absl::Status PrintHeldWeights(const Flags& flags, const v1::Report& report, const Upload& upload) {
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
  if (!onnx) KERF_RETURN_IF_ERROR(EncodingOf(flags.net).status());
  if (flags.out.empty()) return absl::OkStatus();
  if (onnx != IsOnnxPath(flags.out)) {
    return Invalid("cannot write %s: %s", Quote(flags.out.string()),
                   onnx ? "a thin ONNX model must be named .onnx"
                        : "the result is a Caffe2 net, .pb or .pbtxt; 'kerf convert' writes ONNX");
  }
  if (!onnx) KERF_RETURN_IF_ERROR(EncodingOf(flags.out).status());
  return flags.out_weights.empty() ? absl::OkStatus() : EncodingOf(flags.out_weights).status();
}

absl::StatusOr<std::vector<OutputFile>> Caffe2Files(const Flags& flags, const std::string& bytes,
                                                    const caffe2::NetDef& init_net) {
  std::vector<OutputFile> files;
  KERF_ASSIGN_OR_RETURN(const caffe2::Encoding encoding, EncodingOf(flags.out));
  if (encoding == caffe2::Encoding::kBinary && flags.out_weights.empty())
    return std::vector<OutputFile>{{flags.out, bytes}};
  KERF_ASSIGN_OR_RETURN(const caffe2::NetDef net,
                        caffe2::ParseNetDef(bytes, caffe2::Encoding::kBinary));
  KERF_ASSIGN_OR_RETURN(files.emplace_back(flags.out).contents, EncodeNet(net, flags.out));
  if (flags.out_weights.empty()) return files;
  caffe2::NetDef rest = init_net;  // A second deploy may leave the host more.
  PruneInitNet(rest, BlobsNeededBy(net));
  KERF_ASSIGN_OR_RETURN(files.emplace_back(flags.out_weights).contents,
                        EncodeNet(rest, flags.out_weights));
  return files;
}

using Prepare = std::function<absl::Status(const v1::TransformResponse&)>;

// After `failure`, a compile's. Returns that if it cannot be put down to some of the ops.
absl::StatusOr<Deployed> DeployAllThatCompiles(const Flags& flags, const Job& job,
                                               const Client& client, const Prepare& prepare,
                                               const absl::Status& failure) {
  // Its last trial leaves the weights and the artifacts that the real model then finds.
  const ScratchModel scratch(client, "trial");
  const std::set<int> culprits =
      FindUncompilableOps(flags, job, client, scratch).value_or(std::set<int>());
  if (culprits.empty()) return failure;
  v1::TransformRequest request = job.request;
  for (const int position : culprits) Block(position, request);
  KERF_ASSIGN_OR_RETURN(Deployed deployed, Deploy(flags, job, client, request, prepare));
  v1::Report& report = *deployed.response.mutable_report();
  for (v1::Report::HostOp& op : *report.mutable_host_ops()) {
    if (culprits.contains(op.net_pos()))
      op.set_reason("the backend takes it, but cannot compile it");
  }
  report.add_warnings(absl::StrCat("the backend cannot compile ", Count(std::ssize(culprits), "op"),
                                   " that it takes, so the host runs that; --block ",
                                   FormatPositions(std::vector(culprits.begin(), culprits.end())),
                                   " saves the search next time"));
  return deployed;
}

absl::StatusOr<Job> ReadSource(const Flags& flags) {
  KERF_RETURN_IF_ERROR(CheckOutputNames(flags));
  KERF_ASSIGN_OR_RETURN(Job job, ReadJob(flags, v1::GOAL_UNSPECIFIED));
  v1::TransformRequest& request = job.request;
  request.set_stage(flags.stage);
  request.set_by_name(flags.out.empty());
  request.set_hold_weights(request.hold_weights() || request.by_name());
  request.set_finish_explicitly(job.onnx || request.hold_weights());
  if (flags.stage && flags.server.empty() && !request.finish_explicitly())
    return Invalid(
        "without a server, only a net whose weights the store holds gets a revision; add "
        "--out-weights");
  return job;
}

// The ops that a thin model has left on its host can still be cut out.
absl::Status RefuseIfThinAndDone(const Flags& flags, const Job& job, const Client& client) {
  if (PayloadsOf(job).empty()) return absl::OkStatus();
  if (!job.request.by_name()) {
    v1::TransformRequest request = job.request;
    request.set_goal(v1::GOAL_EXPLAIN);
    KERF_ASSIGN_OR_RETURN(const v1::TransformResponse planned, Ask(client, request, flags));
    if (planned.report().partitions_size() > 0) return absl::OkStatus();
  }
  return Invalid(
      "%s is a thin model already; transform its source. 'kerf explain' says whether a server can "
      "run it",
      Quote(flags.net.string()));
}

absl::StatusOr<std::vector<OutputFile>> FilesFor(const Flags& flags, const Job& job,
                                                 const v1::TransformResponse& response) {
  if (flags.out.empty()) return std::vector<OutputFile>();
  return job.onnx ? job.onnx->FilesFor(response.onnx_model(), flags.out)
                  : Caffe2Files(flags, response.caffe2_net(), job.init_net);
}

}  // namespace

absl::Status Transform(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(const Job job, ReadSource(flags));
  KERF_RETURN_IF_ERROR(WriteDumps(flags, {}));  // Its folder may be the others' too.
  // A name moves before the files are written, so it must not move for files that cannot be.
  for (const std::filesystem::path& path : {flags.out, flags.out_weights, flags.report}) {
    if (!path.empty()) KERF_RETURN_IF_ERROR(CheckWritable(path));
  }
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_RETURN_IF_ERROR(RefuseIfThinAndDone(flags, job, *client));
  // A server without revisions would ignore both.
  if (job.request.stage() || job.request.by_name())
    KERF_RETURN_IF_ERROR(ListModels(*client, "-").status());
  std::vector<OutputFile> files;
  const Prepare prepare = [&](const v1::TransformResponse& response) {
    KERF_ASSIGN_OR_RETURN(files, FilesFor(flags, job, response));
    std::vector<std::filesystem::path> paths = PathsOf(files);
    if (!flags.report.empty()) paths.push_back(flags.report);
    return RefuseOverwrite(paths, job.input_files);
  };
  absl::StatusOr<Deployed> deployed = Deploy(flags, job, *client, job.request, prepare);
  if (reason::Of(deployed.status()) == reason::kCompileFailed && !job.request.by_name())
    deployed = DeployAllThatCompiles(flags, job, *client, prepare, deployed.status());
  KERF_RETURN_IF_ERROR(deployed.status());
  const v1::TransformResponse& response = deployed->response;
  if (response.report().held_weights_size() > 0)
    KERF_RETURN_IF_ERROR(PrintHeldWeights(flags, response.report(), deployed->upload));
  if (!flags.report.empty()) {
    KERF_ASSIGN_OR_RETURN(files.emplace_back(flags.report).contents, ToJson(response.report()));
  }
  KERF_RETURN_IF_ERROR(WriteFiles(files));
  if (job.request.finish_explicitly() &&
      (response.report().partitions_size() > 0 || response.report().revision() > 0)) {
    if (const absl::Status sent = UploadHostWeights(*client, job, response.report()); !sent.ok())
      PrintWarning(absl::StrCat("'kerf link --model' will lack some weights: ", sent.message()));
  }
  PrintWarnings(response.report());
  PrintSummary(flags, response.report());
  return PrintRevision(flags, *client, *deployed);
}

}  // namespace kerf::cli
