#include <iostream>

#include "client/cli/commands.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/request.h"
#include "client/cli/session.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "kerf/caffe2/netdef.pb.h"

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

}  // namespace

absl::Status Transform(const Flags& flags) {
  KERF_RETURN_IF_ERROR(EncodingOf(flags.out).status());
  KERF_ASSIGN_OR_RETURN(const v1::TransformRequest request, BuildRequest(flags));
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags.server));
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse response, client->Transform(request));

  std::vector<OutputFile> files = {{.path = flags.out}};
  KERF_ASSIGN_OR_RETURN(const caffe2::NetDef net,
                        caffe2::ParseNetDef(response.caffe2_net(), caffe2::Encoding::kBinary));
  KERF_ASSIGN_OR_RETURN(files.back().contents, EncodeNet(net, flags.out));
  if (!flags.report.empty()) {
    KERF_ASSIGN_OR_RETURN(files.emplace_back(flags.report).contents, ToJson(response.report()));
  }
  KERF_RETURN_IF_ERROR(WriteFiles(files));
  PrintWarnings(response.report());
  PrintSummary(response.report());
  return absl::OkStatus();
}

}  // namespace kerf::cli
