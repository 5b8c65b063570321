#include "client/cli/output.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/interrupt.h"
#include "client/cli/overwrite.h"
#include "client/cli/progress.h"
#include "core/caffe2/netdef_io.h"
#include "google/protobuf/json/json.h"
#include "kerf/caffe2/netdef.pb.h"
#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

// By the folder that they are in.
using ScratchFolders = std::map<fs::path, std::unique_ptr<TemporaryFolder>>;

absl::StatusOr<std::unique_ptr<PendingFile>> BeginFile(const fs::path& path,
                                                       ScratchFolders& scratch) {
  // Renaming would replace a link or a device, where users expect a write through it.
  std::error_code error;
  const bool exists = fs::exists(path, error);
  if (exists && !fs::is_regular_file(path, error)) {
    return Invalid("cannot write %s: it is not a regular file", Quote(path.string()));
  }
  const fs::path target = exists ? fs::canonical(path, error) : fs::absolute(path);
  std::unique_ptr<TemporaryFolder>& folder = scratch[target.parent_path()];
  if (!folder) {
    auto created = TemporaryFolder::Create(target.parent_path());
    if (!created.ok()) return Within("cannot write " + Quote(path.string()), created.status());
    folder = *std::move(created);
  }
  return PendingFile::Create(target, folder->path());
}

}  // namespace

absl::Status CheckWritable(const fs::path& path) {
  ScratchFolders scratch;
  return BeginFile(path, scratch).status();
}

std::vector<fs::path> PathsOf(const std::vector<OutputFile>& files) {
  std::vector<fs::path> paths(files.size());
  std::ranges::transform(files, paths.begin(), &OutputFile::path);
  return paths;
}

absl::Status WriteFiles(const std::vector<OutputFile>& files) {
  ScratchFolders scratch;
  std::vector<std::unique_ptr<PendingFile>> pending;
  for (const auto& [path, contents, append_rest] : files) {
    KERF_ASSIGN_OR_RETURN(pending.emplace_back(), BeginFile(path, scratch));
    KERF_RETURN_IF_ERROR(pending.back()->Append(contents));
    if (append_rest) KERF_RETURN_IF_ERROR(append_rest(*pending.back()));
  }
  for (const auto& file : pending) KERF_RETURN_IF_ERROR(file->Commit());
  return absl::OkStatus();
}

absl::Status WriteDumps(const Flags& flags, const v1::TransformResponse& response) {
  const fs::path& folder = flags.debug;
  if (folder.empty()) return absl::OkStatus();
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return Invalid("cannot create %s: %s", Quote(folder.string()), error.message());
  std::vector<OutputFile> files;
  // The names are the server's, so they are encoded to stay inside the folder.
  for (const auto& [name, text] : response.dumps())
    files.push_back({folder / PercentEncode(name), text});
  if (caffe2::NetDef net; response.has_caffe2_net() && net.ParseFromString(response.caffe2_net())) {
    net.DiscardUnknownFields();
    KERF_ASSIGN_OR_RETURN(files.emplace_back(folder / "6-net.pbtxt").contents,
                          SerializeNetDef(net, caffe2::Encoding::kText));
  }
  KERF_RETURN_IF_ERROR(RefuseOverwrite(PathsOf(files), InputsOf(flags)));
  return WriteFiles(files);
}

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = true;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  KERF_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(message, &json, options));
  return json;
}

absl::Status PrintJson(const google::protobuf::Message& message) {
  KERF_ASSIGN_OR_RETURN(const std::string json, ToJson(message));
  std::cout << json;
  return absl::OkStatus();
}

std::string KindName(int kind) {
  switch (kind) {
    case v1::DIM_KIND_CONSTANT:
      return "constant";
    case v1::DIM_KIND_BATCH:
      return "batch";
    case v1::DIM_KIND_SEQ:
      return "seq";
    default:
      return "unknown";
  }
}

std::string FormatBounds(const v1::TensorBounds& bounds) {
  if (bounds.dtype().empty()) return "(no shape)";
  std::vector<std::string> dims;
  for (int i = 0; i < std::min(bounds.dims_size(), bounds.kinds_size()); ++i) {
    const bool constant = bounds.kinds(i) == v1::DIM_KIND_CONSTANT;
    dims.push_back(
        bounds.dims(i) < 0
            ? "unbounded"
            : absl::StrCat(constant ? "" : KindName(bounds.kinds(i)) + "<=", bounds.dims(i)));
  }
  if (bounds.unranked()) dims.emplace_back("...");
  return absl::StrCat(bounds.dtype(), "[", absl::StrJoin(dims, ","), "]");
}

std::string FormatPositions(std::span<const int> positions) {
  std::string text;
  for (size_t first = 0, last = 0; first < positions.size(); first = ++last) {
    while (last + 1 < positions.size() && positions[last + 1] == positions[last] + 1) ++last;
    absl::StrAppend(&text, first > 0 ? "," : "", positions[first]);
    if (last > first) absl::StrAppend(&text, "-", positions[last]);
  }
  return text;
}

std::string EngineName(const std::string& backend, const std::string& version) {
  return Printable(version.empty() ? backend : absl::StrCat(backend, " (", version, ")"));
}

std::string EnginesOf(const v1::Report& report) {
  std::set<std::string> engines;
  for (const v1::Report::Partition& partition : report.partitions())
    engines.insert(EngineName(partition.backend(), partition.backend_version()));
  return absl::StrJoin(engines, " and ");
}

void PrintTable(std::vector<std::vector<std::string>> rows) {
  std::vector<size_t> widths;
  for (std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line.append(row[i]).append(widths[i] + 2 - row[i].size(), ' ');
    std::cout << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

void PrintWarning(std::string_view warning) {
  Progress::EraseLine();
  std::cerr << "kerf: warning: " << Printable(warning) << '\n';
}

void PrintWarnings(const v1::Report& report) {
  for (const std::string& warning : report.warnings()) PrintWarning(warning);
}

}  // namespace kerf::cli
