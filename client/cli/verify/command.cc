#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/deploy.h"
#include "client/cli/link/session.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "client/cli/verify/compare.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

class Verifier {
 public:
  Verifier(const Flags& flags, const Job& job, const Client& client, const v1::Report& plan,
           const fs::path& folder)
      : flags_(flags), job_(job), client_(client), plan_(plan), folder_(folder) {}

  absl::Status CheckLinked() {
    const fs::path linked = folder_ / "linked" / "model.onnx";
    KERF_ASSIGN_OR_RETURN(const LinkSource source, LinkSource::Of(flags_, job_));
    if (source.is_thin) return Invalid("a thin model is no judge; verify its source");
    KERF_ASSIGN_OR_RETURN(const auto session,
                          LinkSession::Open(flags_, folder_ / "store", folder_));
    KERF_RETURN_IF_ERROR(Within("cannot link it", session->Link(source, linked).status()));
    KERF_RETURN_IF_ERROR(FindExpected());
    const std::string source_runtime = host_.runtime();
    const Progress progress("running the linked model");
    KERF_ASSIGN_OR_RETURN(const Host host, Host::Create(Host::Runtime::kOnnx, flags_, job_,
                                                        plan_.explanation(), trials_, folder_, {}));
    KERF_ASSIGN_OR_RETURN(Results actual, host.Run(linked));
    if (!job_.onnx) NameAsSource(actual);
    const Comparison comparison = Comparison::Of(trials_, actual, expected_, limit());
    for (const std::string& warning : comparison.warnings) PrintWarning(warning);
    PrintTable(comparison.rows);
    std::cout << "The source ran on " << Printable(source_runtime) << ", and the linked model on "
              << Printable(host.runtime()) << '\n';
    if (flags_.ort_python.empty())
      std::cout << "Other releases may give other answers; --ort-python PATH compares with yours\n";
    if (!comparison.agrees) return absl::AbortedError("the outputs differ");
    std::cout << "The outputs agree\n";
    return absl::OkStatus();
  }

  absl::Status CheckTransformed() {
    KERF_RETURN_IF_ERROR(FindExpected());
    const int count = plan_.partitions_size();
    KERF_ASSIGN_OR_RETURN(const Comparison all, CompareWith(count));
    for (const std::string& warning : all.warnings) PrintWarning(warning);
    if (count == 0) PrintWarning("nothing is offloaded; 'kerf explain' says why");
    PrintTable(all.rows);
    PrintEngines();
    if (all.agrees) {
      std::cout << "The outputs agree, with " << Count(count, "partition") << " offloaded\n";
      return absl::OkStatus();
    }
    KERF_ASSIGN_OR_RETURN(const std::string culprit, FindCulprit());
    std::cout << Printable(culprit) << '\n';
    return absl::AbortedError("the outputs differ");
  }

 private:
  AccuracyLimit limit() const {
    return flags_.tolerance ? AccuracyLimit{flags_.tolerance} : job_.limit;
  }

  absl::Status FindExpected() {
    KERF_RETURN_IF_ERROR(RunSource(Trials::Integers::kDrawn));
    // An input may be a mask under another name.
    if (HasUnsteadySize() && job_.onnx) KERF_RETURN_IF_ERROR(RunSource(Trials::Integers::kOnes));
    return std::ranges::any_of(expected_, [](const auto& result) { return result.ok(); })
               ? absl::OkStatus()
               : NothingToCompareWith();
  }

  // A Caffe2 output that has an input's name gets another in ONNX.
  void NameAsSource(Results& results) const {
    const v1::Explanation& explanation = plan_.explanation();
    for (absl::StatusOr<NamedTensors>& outputs : results) {
      if (!outputs.ok() || std::ssize(*outputs) != explanation.outputs_size()) continue;
      for (int i = 0; i < explanation.outputs_size(); ++i)
        (*outputs)[i].first = explanation.tensors(explanation.outputs(i)).name();
    }
  }

  // Twice, since no partition is to blame where the source differs from itself.
  absl::Status RunSource(Trials::Integers integers) {
    const Progress progress("running the source");
    KERF_ASSIGN_OR_RETURN(trials_, Trials::Make(flags_, job_, plan_.explanation(), integers));
    KERF_ASSIGN_OR_RETURN(
        host_, Host::Create(job_.onnx ? Host::Runtime::kOnnx : Host::Runtime::kCaffe2, flags_, job_,
                            plan_.explanation(), trials_, folder_, VariablesFor(flags_, client_)));
    const fs::path net = job_.onnx ? flags_.net : folder_ / "source.pb";
    if (!job_.onnx) KERF_RETURN_IF_ERROR(WriteFile(net, job_.request.caffe2_net()));
    KERF_ASSIGN_OR_RETURN(expected_, host_.Run(net));
    KERF_ASSIGN_OR_RETURN(const Results again, host_.Run(net, Host::Conditions::kOther));
    DropUnsteady(again, flags_.tolerance, expected_);
    return absl::OkStatus();
  }

  bool HasUnsteadySize() const { return std::ranges::any_of(expected_, IsUnsteady); }

  absl::Status NothingToCompareWith() const {
    if (!HasUnsteadySize()) {
      return Invalid(
          "the source net does not run: %s; if it needs real values, give them with --feed or "
          "--weights",
          expected_.back().status().message());
    }
    std::cout << "The outputs differ with nothing offloaded too, so no partition is to blame\n";
    return Error(absl::StatusCode::kAborted,
                 "the source does not agree with itself: %s; it may have random ops, or need real "
                 "inputs from --feed, or a larger --tolerance",
                 std::ranges::find_if(expected_, IsUnsteady)->status().message());
  }

  void PrintEngines() const {
    const std::string python = job_.onnx ? flags_.ort_python : flags_.caffe2_python;
    std::cout << "The source ran on " << Printable(host_.runtime())
              << (python.empty() ? ", which kerf bundles" : " in " + Quote(python));
    if (plan_.partitions_size() > 0) std::cout << ", and the partitions on " << EnginesOf(plan_);
    std::cout << '\n';
    if (python.empty())
      std::cout << "Other releases may give other answers; --ort-python PATH compares with yours\n";
  }

  // With only the first `count` partitions offloaded.
  absl::StatusOr<Comparison> CompareWith(int count) const {
    v1::TransformRequest request = job_.request;
    for (int i = count; i < plan_.partitions_size(); ++i) {
      for (const int position : plan_.partitions(i).ops()) Block(position, request);
    }
    if (count < request.tunings_size())
      request.mutable_tunings()->DeleteSubrange(count, request.tunings_size() - count);
    request.set_debug(request.debug() && count == plan_.partitions_size());
    KERF_ASSIGN_OR_RETURN(const v1::TransformResponse response, Ask(client_, request, flags_));
    const fs::path net = folder_ / (job_.onnx ? "thin.onnx" : "offloaded.pb");
    std::vector<OutputFile> files = {{net, std::string(response.caffe2_net())}};
    if (job_.onnx) {
      KERF_RETURN_IF_ERROR(UploadHeldWeights(client_, job_, response.report()).status());
      KERF_ASSIGN_OR_RETURN(files, job_.onnx->FilesFor(response.onnx_model(), net));
    }
    KERF_RETURN_IF_ERROR(WriteFiles(files));
    const Progress progress("running the net with " + Count(count, "partition"));
    KERF_ASSIGN_OR_RETURN(const Results actual, host_.Run(net));
    return Comparison::Of(trials_, actual, expected_, limit());
  }

  // Bisects, so it needs no tensor from inside either net, and also finds a partition that fails.
  absl::StatusOr<std::string> FindCulprit() const {
    int good = -1;
    int bad = plan_.partitions_size();
    while (bad - good > 1) {
      const int count = good + ((bad - good) / 2);
      KERF_ASSIGN_OR_RETURN(const Comparison comparison, CompareWith(count));
      (comparison.agrees ? good : bad) = count;
    }
    if (job_.limit.tolerance || job_.limit.min_cosine)
      PrintWarning(
          "a recipe's limit was checked on inputs like its samples; give those with --feed");
    if (bad == 0)
      return "The outputs differ with nothing offloaded too, as those of a net with random ops do";
    const v1::Report::Partition& partition = plan_.partitions(bad - 1);
    const bool other_release = job_.onnx && partition.backend_version() != host_.runtime();
    return absl::StrCat(
        "The first that differs is partition ", partition.position(), " on ", partition.backend(),
        "; --block ", FormatPositions(partition.ops()), " keeps it on the host",
        other_release
            ? ". Engines and their releases round differently, most of all in quantized models"
            : "");
  }

  const Flags& flags_;
  const Job& job_;
  const Client& client_;
  const v1::Report& plan_;
  const fs::path& folder_;
  Trials trials_;
  Host host_;
  Results expected_;
};

}  // namespace

absl::Status Verify(const Flags& flags) {
  if (flags.link && !flags.server.empty()) {
    Flags here = flags;  // A linked model runs here, and so is judged here.
    here.server.clear();
    return Verify(here);
  }
  if (!IsOnnxPath(flags.net) && flags.caffe2_python.empty()) {
    KERF_RETURN_IF_ERROR(EncodingOf(flags.net).status());
    return Invalid(
        "a Caffe2 net is judged by Caffe2; name a Python that has it with --caffe2-python PATH");
  }
  KERF_ASSIGN_OR_RETURN(Job job, ReadJob(flags, v1::GOAL_UNSPECIFIED));
  for (v1::Weight& weight : *job.request.mutable_weights()) weight.clear_sha256();
  KERF_ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags, folder->path()));
  const ScratchModel scratch(*client, "verify");
  job.request.set_model_id(scratch.id());

  job.request.set_goal(v1::GOAL_EXPLAIN);
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse explained, Ask(*client, job.request, flags));
  job.request.clear_goal();
  Verifier verifier(flags, job, *client, explained.report(), folder->path());
  return flags.link ? verifier.CheckLinked() : verifier.CheckTransformed();
}

}  // namespace kerf::cli
