#include <algorithm>
#include <iostream>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "client/cli/session.h"
#include "client/cli/verify/compare.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

// What the runtimes' libraries need to reach the server.
std::map<std::string, std::string> VariablesFor(const Flags& flags, const Client& client) {
  std::map<std::string, std::string> variables = {{"KERF_SERVER", client.address()}};
  if (!flags.server.empty()) return variables;
  for (const char* name : {"KERF_TOKEN", "KERF_TLS_CA", "KERF_TLS_CERT", "KERF_TLS_KEY"})
    variables[name] = "";
  return variables;
}

struct Verifier {
  absl::Status Run() {
    KERF_ASSIGN_OR_RETURN(expected, RunSource());
    if (std::ranges::none_of(expected, [](const auto& result) { return result.ok(); })) {
      return Invalid(
          "the source net does not run: %s; if it needs real values, give them with --feed or "
          "--weights",
          expected.back().status().message());
    }
    const int count = plan.partitions_size();
    KERF_ASSIGN_OR_RETURN(const Comparison all, CompareWith(count));
    for (const std::string& warning : all.warnings) PrintWarning(warning);
    if (count == 0) PrintWarning("nothing is offloaded; 'kerf explain' says why");
    PrintTable(all.rows);
    if (all.agrees) {
      std::cout << "The outputs agree, with " << Count(count, "partition") << " offloaded\n";
      return absl::OkStatus();
    }
    KERF_ASSIGN_OR_RETURN(const std::string culprit, FindCulprit());
    std::cout << Printable(culprit) << '\n';
    return absl::AbortedError("the outputs differ");
  }

  absl::StatusOr<Results> RunSource() const {
    const Progress progress("running the source");
    if (job.onnx) return host.Run(flags.net);
    KERF_RETURN_IF_ERROR(WriteFile(folder / "source.pb", job.request.caffe2_net()));
    return host.Run(folder / "source.pb");
  }

  // With only the first `count` partitions offloaded.
  absl::StatusOr<Comparison> CompareWith(int count) const {
    v1::TransformRequest request = job.request;
    for (int i = count; i < plan.partitions_size(); ++i) {
      for (const int position : plan.partitions(i).ops()) {
        v1::PositionRange& range = *request.add_blocked_positions();
        range.set_first(position);
        range.set_last(position);
      }
    }
    request.set_debug(request.debug() && count == plan.partitions_size());
    KERF_ASSIGN_OR_RETURN(const v1::TransformResponse response, Ask(client, request, flags));
    const fs::path net = folder / (job.onnx ? "thin.onnx" : "offloaded.pb");
    std::vector<OutputFile> files = {{net, std::string(response.caffe2_net())}};
    if (job.onnx) {
      KERF_RETURN_IF_ERROR(UploadHeldWeights(client, job, response.report()).status());
      KERF_ASSIGN_OR_RETURN(files, job.onnx->FilesFor(response.onnx_model(), net));
    }
    KERF_RETURN_IF_ERROR(WriteFiles(files));
    const Progress progress("running the net with " + Count(count, "partition"));
    KERF_ASSIGN_OR_RETURN(const Results actual, host.Run(net));
    return Comparison::Of(trials, actual, expected, flags.tolerance);
  }

  // Bisects, so it needs no tensor from inside either net, and also finds a partition that fails.
  absl::StatusOr<std::string> FindCulprit() const {
    int good = -1;
    int bad = plan.partitions_size();
    while (bad - good > 1) {
      const int count = good + ((bad - good) / 2);
      KERF_ASSIGN_OR_RETURN(const Comparison comparison, CompareWith(count));
      (comparison.agrees ? good : bad) = count;
    }
    if (bad == 0)
      return "The outputs differ with nothing offloaded too, as those of a net with random ops do";
    const v1::Report::Partition& partition = plan.partitions(bad - 1);
    return absl::StrCat("The first that differs is partition ", partition.position(), " on ",
                        partition.backend(), "; --block ", FormatPositions(partition.ops()),
                        " keeps it on the host");
  }

  const Flags& flags;
  const Job& job;
  const Client& client;
  const v1::Report& plan;
  const Trials& trials;
  const Host& host;
  const fs::path& folder;
  Results expected;
};

void Forget(const Client& client, std::string_view model_id) {
  v1::DeleteModelRequest request;
  request.set_model_id(model_id);
  const absl::Status status = client.DeleteModel(request).status();
  if (status.ok() || absl::IsNotFound(status) || absl::IsUnavailable(status)) return;
  PrintWarning(
      absl::StrCat("the server keeps the model ", Quote(model_id), ": ", status.message()));
}

}  // namespace

absl::Status Verify(const Flags& flags) {
  if (!IsOnnxPath(flags.net) && flags.caffe2_python.empty()) {
    return Invalid(
        "a Caffe2 net is judged by Caffe2; name a Python that has it with --caffe2-python PATH");
  }
  KERF_ASSIGN_OR_RETURN(Job job, ReadJob(flags, v1::GOAL_UNSPECIFIED));
  // Under the model's own id, this would become the version that its name leads to.
  std::random_device random;
  job.request.set_model_id(absl::StrCat("kerf-verify-", absl::Hex(random()), absl::Hex(random())));
  for (v1::Weight& weight : *job.request.mutable_weights()) weight.clear_sha256();
  KERF_ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags, folder->path()));

  job.request.set_goal(v1::GOAL_EXPLAIN);
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse explained, Ask(*client, job.request, flags));
  job.request.clear_goal();
  const v1::Report& plan = explained.report();
  KERF_ASSIGN_OR_RETURN(const Trials trials, Trials::Make(flags, job, plan.explanation()));
  KERF_ASSIGN_OR_RETURN(const Host host,
                        Host::Create(flags, job, plan.explanation(), trials, folder->path(),
                                     VariablesFor(flags, *client)));
  const auto forget = [&] {
    if (!flags.server.empty()) Forget(*client, job.request.model_id());
  };
  const absl::Cleanup at_the_end = forget;
  const OnInterrupt or_before(forget);
  return Verifier{flags, job, *client, plan, trials, host, folder->path()}.Run();
}

}  // namespace kerf::cli
