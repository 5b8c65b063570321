#include "core/caffe2/netdef_io.h"

#include <algorithm>
#include <climits>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/text.h"
#include "google/protobuf/io/tokenizer.h"
#include "google/protobuf/text_format.h"
#include "kerf/caffe2/netdef.pb.h"

namespace kerf::caffe2 {
namespace {

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int column, std::string_view message) override {
    status.Update(Invalid("line %d, column %d: %s", line + 1, column + 1, Printable(message)));
  }

  absl::Status status;
};

absl::Status ParseText(std::string_view text, NetDef& net) {
  google::protobuf::TextFormat::Parser parser;
  FirstError errors;
  parser.RecordErrorsTo(&errors);
  // Each nested net is three messages deep. The margin lets the importer name the limit.
  parser.SetRecursionLimit(4 * kMaxNesting);
  // Protobuf ends a comment only at a line feed, so after a lone carriage return it would skip ops.
  const std::string lines =
      absl::StrReplaceAll(absl::StripPrefix(text, "\xEF\xBB\xBF"), {{"\r\n", "\n"}, {"\r", "\n"}});
  if (parser.ParseFromString(lines, &net)) {
    return absl::OkStatus();
  }
  for (const char* field : {"layer", "layers", "input", "input_shape", "input_dim"}) {
    if (absl::StrContains(errors.status.message(),
                          absl::StrCat("NetDef\" has no field named \"", field, "\""))) {
      return absl::UnimplementedError(
          "a net of Caffe, not of Caffe2; convert it with caffe2.python.caffe_translator");
    }
  }
  return Invalid("not a Caffe2 NetDef in text format: %s", errors.status.message());
}

absl::Status ParseBinary(std::string_view bytes, NetDef& net) {
  // Protobuf takes many other messages for a NetDef: it keeps what it cannot place as unknown.
  const auto is_op = [](const OperatorDef& op) {
    return op.has_type() || op.unknown_fields().empty();
  };
  if (net.ParseFromString(bytes) && std::ranges::all_of(net.op(), is_op) &&
      (!net.op().empty() || net.unknown_fields().empty())) {
    return absl::OkStatus();
  }
  return Invalid("not a Caffe2 NetDef in binary format, or a truncated one");
}

}  // namespace

absl::Status ParseNetDef(std::string_view bytes, Encoding encoding, NetDef& net) {
  if (bytes.size() > INT_MAX) return Invalid("larger than the 2 GiB that a NetDef can hold");
  return encoding == Encoding::kText ? ParseText(bytes, net) : ParseBinary(bytes, net);
}

absl::StatusOr<NetDef> ParseNetDef(std::string_view bytes, Encoding encoding) {
  NetDef net;
  KERF_RETURN_IF_ERROR(ParseNetDef(bytes, encoding, net));
  return net;
}

absl::StatusOr<std::string> SerializeNetDef(const NetDef& net, Encoding encoding) {
  if (net.ByteSizeLong() > INT_MAX) return Invalid("larger than the 2 GiB that a NetDef can hold");
  if (encoding == Encoding::kBinary) return net.SerializeAsString();
  NetDef known = net;
  known.DiscardUnknownFields();
  if (known.ByteSizeLong() != net.ByteSizeLong()) {
    return Invalid("the net has fields that Caffe2 1.8 lacks, which text cannot hold; use .pb");
  }
  std::string text;
  if (!google::protobuf::TextFormat::PrintToString(net, &text)) {
    return absl::InternalError("protobuf cannot print the net");
  }
  return text;
}

}  // namespace kerf::caffe2
