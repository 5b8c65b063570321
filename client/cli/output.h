#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/files.h"
#include "client/cli/flags.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace kerf::v1 {
class Report;
class TensorBounds;
class TransformResponse;
}  // namespace kerf::v1

namespace kerf::cli {

struct OutputFile {
  std::filesystem::path path;
  std::string contents;
  // Appends what is too large to hold in memory.
  std::function<absl::Status(PendingFile&)> append_rest;
};

std::vector<std::filesystem::path> PathsOf(const std::vector<OutputFile>& files);

// Fails as WriteFiles would at its start, and leaves nothing behind.
absl::Status CheckWritable(const std::filesystem::path& path);

// No file appears before all are written in full.
absl::Status WriteFiles(const std::vector<OutputFile>& files);

// Writes the response's dumps, and its net as text, into the --debug folder, if there is one.
absl::Status WriteDumps(const Flags& flags, const v1::TransformResponse& response);

// With the protos' own field names, and with every field.
absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message);

// That, to stdout.
absl::Status PrintJson(const google::protobuf::Message& message);

// "batch". `kind` is a v1::DimKind.
std::string KindName(int kind);
// "float32[batch<=8,16]"
std::string FormatBounds(const v1::TensorBounds& bounds);
// "3,7-9", as --block takes them. They must be ascending.
std::string FormatPositions(std::span<const int> positions);

// "ort (onnxruntime-1.24.2)"
std::string EngineName(const std::string& backend, const std::string& version);
// Those of the partitions, each once.
std::string EnginesOf(const v1::Report& report);

// For a report's or a listing's precision, which an older server leaves empty.
inline bool IsLowered(std::string_view precision) {
  return !precision.empty() && precision != "float32";
}

// To stdout, in aligned columns. Cells are made printable.
void PrintTable(std::vector<std::vector<std::string>> rows);

// To stderr.
void PrintWarning(std::string_view warning);
void PrintWarnings(const v1::Report& report);

}  // namespace kerf::cli
