#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/request.h"
#include "client/cli/session.h"

namespace kerf::cli {
namespace {

// A blob a line, in the net's order.
void PrintBlobsAsJson(const v1::Report& report) {
  using Json = nlohmann::ordered_json;
  std::vector<std::string> lines;
  for (const v1::Report::Blob& blob : report.blobs()) {
    const v1::TensorBounds& bounds = blob.bounds();
    Json entry = {{"dtype", nullptr}, {"dims", nullptr}, {"kinds", nullptr}};
    if (bounds.unranked()) {
      entry["dtype"] = bounds.dtype();
    } else if (blob.reason().empty()) {
      entry["dtype"] = bounds.dtype();
      entry["dims"] = Json::array();
      for (const int64_t dim : bounds.dims()) entry["dims"].push_back(dim < 0 ? Json() : Json(dim));
      entry["kinds"] = Json::array();
      for (const int kind : bounds.kinds()) entry["kinds"].push_back(KindName(kind));
    } else {
      entry["reason"] = blob.reason();
    }
    lines.push_back(absl::StrCat("  ", Json(bounds.name()).dump(), ": ", entry.dump()));
  }
  std::cout << "{\n" << absl::StrJoin(lines, ",\n") << "\n}\n";
}

void PrintText(const v1::Report& report) {
  std::vector<std::vector<std::string>> rows;
  for (const v1::Report::Blob& blob : report.blobs()) {
    const v1::TensorBounds& bounds = blob.bounds();
    rows.push_back({bounds.name(),
                    blob.reason().empty() ? FormatBounds(bounds) : "not known: " + blob.reason()});
  }
  PrintTable(std::move(rows));
}

}  // namespace

absl::Status Shapes(const Flags& flags) {
  KERF_ASSIGN_OR_RETURN(const Job job, ReadJob(flags, v1::GOAL_SHAPES));
  KERF_ASSIGN_OR_RETURN(const auto client, OpenClient(flags));
  KERF_ASSIGN_OR_RETURN(const v1::TransformResponse response, Ask(*client, job.request, flags));
  PrintWarnings(response.report());
  (flags.json ? PrintBlobsAsJson : PrintText)(response.report());
  return absl::OkStatus();
}

}  // namespace kerf::cli
