#include <algorithm>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/recipe.h"
#include "client/cli/tune/samples.h"
#include "client/cli/tune/search.h"

namespace kerf::cli {
namespace {

// People read a recipe, so its keys keep their order.
using Json = nlohmann::ordered_json;

std::string VerdictOn(const SearchResult& result, size_t index) {
  const Candidate& candidate = result.candidates[index];
  if (index == result.winner) return "winner";
  if (!candidate.passes()) return candidate.fault;
  return candidate.Seconds() < result.candidates[result.winner].Seconds()
             ? "no faster beyond the noise"
             : "slower";
}

void PrintResult(const Flags& flags, const SearchResult& result, const std::string& cpu) {
  std::vector<std::vector<std::string>> rows = {{"", "ENGINE", "PRECISION", "EXACT OPS", "TIME",
                                                 "SPEED", "MEMORY", "ERROR", "COSINE", "VERDICT"}};
  for (size_t i = 0; i < result.candidates.size(); ++i) {
    const Candidate& candidate = result.candidates[i];
    std::vector<std::string>& row = rows.emplace_back();
    row = {i == result.winner ? "*" : "", candidate.engine, candidate.precision,
           IsLowered(candidate.precision) ? absl::StrCat(candidate.ExactOps()) : "-"};
    if (candidate.deviation && !candidate.rounds.empty()) {
      row.insert(
          row.end(),
          {absl::StrFormat("%.3g ms", 1e3 * candidate.Seconds()),
           absl::StrFormat("%.2fx", result.candidates[0].Seconds() / candidate.Seconds()),
           FormatBytes(candidate.memory_bytes), absl::StrFormat("%.1e", candidate.deviation->error),
           absl::StrFormat("%.5f", candidate.deviation->cosine)});
    }
    row.resize(rows[0].size() - 1, "-");
    row.push_back(VerdictOn(result, i));
  }
  PrintTable(std::move(rows));
  std::cout << "Times are for each request, with "
            << (flags.objective == "latency" ? "one caller" : "many callers") << ", on "
            << Printable(cpu) << "\nErrors are the worst of "
            << Count(static_cast<int64_t>(result.held_back_samples), "sample")
            << " held back, or of the " << result.search_samples
            << " of the search for a candidate that failed on those\n"
            << Printable(flags.out.string()) << ": "
            << Printable(result.candidates[result.winner].Name())
            << (result.winner == 0 ? ", the default" : "") << '\n';
}

Json ToJson(const v1::Tuning& tuning, const v1::Report::Partition& partition) {
  Json exact = Json::array();
  for (const v1::Report::Operand& operand : partition.operands()) {
    if (std::ranges::count(tuning.exact_weights(), operand.weight()) > 0)
      exact.push_back(
          {{"op", operand.op_type()}, {"name", operand.op_name()}, {"weight", operand.weight()}});
  }
  return {{"cut", tuning.cut()},
          {"engine", tuning.backend()},
          {"precision", tuning.precision()},
          {"exact", exact}};
}

Json ToJson(const Candidate& candidate, const std::string& verdict) {
  Json json = {{"engine", candidate.engine},
               {"precision", candidate.precision},
               {"exact_ops", candidate.ExactOps()},
               {"verdict", verdict}};
  if (!candidate.deviation || candidate.rounds.empty()) return json;
  json["seconds"] = candidate.Seconds();
  json["memory_bytes"] = candidate.memory_bytes;
  json["error"] = candidate.deviation->error;
  json["cosine"] = candidate.deviation->cosine;
  return json;
}

std::string RecipeOf(const Subject& subject, const SearchResult& result, const std::string& cpu) {
  Json recipe = {{"version", Recipe::kVersion},
                 {"model_sha256", ModelDigest(subject.job.request)},
                 {"limit", Json::object()}};
  if (subject.flags.tolerance) recipe["limit"]["tolerance"] = *subject.flags.tolerance;
  if (subject.flags.min_cosine) recipe["limit"]["min_cosine"] = *subject.flags.min_cosine;
  for (int i = 0; i < subject.plan.partitions_size(); ++i)
    recipe["partitions"].push_back(
        ToJson(result.candidates[result.winner].tunings[i], subject.plan.partitions(i)));
  Json& measured = recipe["measured"] = {{"cpu", cpu},
                                         {"for", subject.flags.objective},
                                         {"search_samples", result.search_samples},
                                         {"held_back_samples", result.held_back_samples}};
  for (size_t i = 0; i < result.candidates.size(); ++i)
    measured["candidates"].push_back(ToJson(result.candidates[i], VerdictOn(result, i)));
  return recipe.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

absl::Status Tune(const Flags& flags) {
  const Stopwatch clock;
  if (!IsOnnxPath(flags.net) && flags.weights.empty()) {
    KERF_RETURN_IF_ERROR(EncodingOf(flags.net).status());
    return Invalid("a Caffe2 net is tuned on its real weights; give its init net with --weights");
  }
  if (flags.link && flags.objective != "latency")
    return Invalid("a linked model joins no requests, so --link is tuned --for latency");
  KERF_ASSIGN_OR_RETURN(Job job, ReadJob(flags, v1::GOAL_UNSPECIFIED));
  KERF_RETURN_IF_ERROR(CheckWritable(flags.out));
  job.request.set_hold_weights(!job.onnx);
  job.request.set_finish_explicitly(true);
  // So that a proxy gives all candidates to one replica.
  if (job.request.affinity().empty()) job.request.set_affinity(ModelDigest(job.request));
  KERF_ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags, folder->path()));
  KERF_ASSIGN_OR_RETURN(const v1::ListBackendsResponse backends, ListTunableBackends(*client));

  v1::TransformRequest explain = job.request;
  explain.set_goal(v1::GOAL_EXPLAIN);
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse plan, Ask(*client, explain, flags));
  job.request.clear_debug();
  if (plan.report().partitions().empty())
    return Invalid("nothing is offloaded, so there is nothing to tune; 'kerf explain' says why");
  KERF_ASSIGN_OR_RETURN(std::vector<Trial> samples,
                        ReadSamples(flags, job, plan.report().explanation()));
  const Subject subject{flags, job, *client, plan.report(), folder->path()};
  KERF_ASSIGN_OR_RETURN(std::vector<Candidate> candidates, ListCandidates(subject, backends));
  KERF_ASSIGN_OR_RETURN(const SearchResult result,
                        Search(subject, std::move(candidates), std::move(samples), clock));
  KERF_RETURN_IF_ERROR(WriteFiles({{flags.out, RecipeOf(subject, result, backends.cpu())}}));
  PrintResult(flags, result, backends.cpu());
  return absl::OkStatus();
}

}  // namespace kerf::cli
