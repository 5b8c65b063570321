#include "client/cli/output.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/caffe2/netdef_io.h"
#include "google/protobuf/json/json.h"
#include "kerf/caffe2/netdef.pb.h"
#include "kerf/v1/compiler.pb.h"
#include "server/files.h"

namespace kerf::cli {

absl::Status WriteFiles(const std::vector<OutputFile>& files) {
  namespace fs = std::filesystem;
  std::vector<std::unique_ptr<PendingFile>> pending;
  for (const auto& [path, contents, append_rest] : files) {
    // Renaming would replace a link or a device, where users expect a write through it.
    std::error_code error;
    const bool exists = fs::exists(path, error);
    if (exists && !fs::is_regular_file(path, error)) {
      return Invalid("cannot write %s: it is not a regular file", Quote(path.string()));
    }
    KERF_ASSIGN_OR_RETURN(pending.emplace_back(),
                          PendingFile::Create(exists ? fs::canonical(path, error) : path));
    KERF_RETURN_IF_ERROR(pending.back()->Append(contents));
    if (append_rest) KERF_RETURN_IF_ERROR(append_rest(*pending.back()));
  }
  for (const auto& file : pending) KERF_RETURN_IF_ERROR(file->Commit());
  return absl::OkStatus();
}

absl::Status WriteDumps(const std::filesystem::path& folder,
                        const v1::TransformResponse& response) {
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

void PrintWarnings(const v1::Report& report) {
  for (const std::string& warning : report.warnings()) {
    std::cerr << "kerf: warning: " << Printable(warning) << '\n';
  }
}

}  // namespace kerf::cli
