#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/request.h"
#include "client/cli/session.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/caffe2/init_net.h"
#include "server/store.h"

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
  int64_t offloaded = 0;
  int64_t weight_bytes = 0;
  for (const v1::Report::Partition& partition : report.partitions()) {
    offloaded += partition.ops_size();
    weight_bytes += partition.weight_bytes();
  }
  std::cout << Printable(report.model_id()) << ": " << offloaded << " of "
            << Count(offloaded + report.host_ops_size(), "op") << " offloaded in "
            << Count(report.partitions_size(), "partition") << " with " << FormatBytes(weight_bytes)
            << " of weights\n";
  PrintHostOps(report);
}

// Only a first transform can tell which weights are offloaded. A second compiles them.
absl::Status HandOverWeights(const Flags& flags, const Job& job, const Client& client,
                             const v1::Report& report) {
  std::map<std::string_view, std::string_view> digests;
  for (const v1::Weight& weight : job.request.weights()) digests[weight.name()] = weight.sha256();
  std::map<std::string, std::string_view> held;
  int64_t bytes = 0;
  for (const std::string& name : report.held_weights()) {
    const auto weight = job.weights.find(name);
    if (weight == job.weights.end()) continue;  // The spec gave its digest.
    held[std::string(digests[name])] = weight->second.bytes;
    bytes += std::ssize(weight->second.bytes);
  }
  KERF_ASSIGN_OR_RETURN(
      const int64_t sent,
      client.UploadWeights(held, flags.affinity.empty() ? report.model_id() : flags.affinity));
  if (sent > 0 && !flags.server.empty())
    KERF_RETURN_IF_ERROR(client.Transform(job.request).status());
  std::string place = "kerfd at " + Printable(flags.server);
  if (flags.server.empty()) {
    KERF_ASSIGN_OR_RETURN(const std::filesystem::path store, Store::DefaultRoot());
    place = "the store " + Quote(store.string());
  }
  std::cerr << "kerf: " << place << " holds " << Count(report.held_weights_size(), "weight")
            << " of " << FormatBytes(bytes) << " (" << FormatBytes(sent) << " new)\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status Transform(const Flags& flags) {
  KERF_RETURN_IF_ERROR(EncodingOf(flags.out).status());
  if (!flags.out_weights.empty()) KERF_RETURN_IF_ERROR(EncodingOf(flags.out_weights).status());
  KERF_ASSIGN_OR_RETURN(Job job, ReadJob(flags));
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse response, client->Transform(job.request));
  KERF_RETURN_IF_ERROR(WriteDumps(flags.debug, response));

  std::vector<OutputFile> files;
  KERF_ASSIGN_OR_RETURN(const caffe2::NetDef net,
                        caffe2::ParseNetDef(response.caffe2_net(), caffe2::Encoding::kBinary));
  KERF_ASSIGN_OR_RETURN(files.emplace_back(flags.out).contents, EncodeNet(net, flags.out));
  if (!flags.out_weights.empty()) {
    KERF_RETURN_IF_ERROR(HandOverWeights(flags, job, *client, response.report()));
    PruneInitNet(job.init_net, BlobsNeededBy(net));
    KERF_ASSIGN_OR_RETURN(files.emplace_back(flags.out_weights).contents,
                          EncodeNet(job.init_net, flags.out_weights));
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
