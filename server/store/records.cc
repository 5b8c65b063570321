#include "server/store/records.h"

#include "kerf/store/v1/record.pb.h"

namespace kerf {
namespace {

std::string ChecksumOf(const Digest& record, int64_t time) {
  return Hasher().Field(record.hex()).Field(std::to_string(time)).Finish().hex();
}

}  // namespace

SealedRecord SealedRecord::Of(const store::v1::Record& record, int64_t time) {
  store::v1::RecordFile file;
  file.set_record(record.SerializeAsString());
  file.set_registered_at(time);
  Digest name = Digest::Of(file.record());
  file.set_sha256(ChecksumOf(name, time));
  return {std::move(name), file.SerializeAsString()};
}

std::optional<int64_t> UnsealRecord(std::string_view bytes, store::v1::Record& record) {
  store::v1::RecordFile file;
  if (file.ParseFromString(bytes) &&
      ChecksumOf(Digest::Of(file.record()), file.registered_at()) == file.sha256() &&
      record.ParseFromString(file.record())) {
    return file.registered_at();
  }
  return std::nullopt;
}

std::set<std::string> DigestsIn(const store::v1::Record& record) {
  std::set<std::string> digests;
  for (const store::v1::Record::Entry& entry : record.entries()) {
    digests.insert(entry.weight_sha256().begin(), entry.weight_sha256().end());
    digests.insert(entry.fingerprint());
  }
  if (record.has_source()) digests.insert(record.source().sha256());
  digests.insert(record.source().weight_sha256().begin(), record.source().weight_sha256().end());
  return digests;
}

}  // namespace kerf
