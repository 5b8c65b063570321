#include "server/store/records.h"

#include "kerf/store/v1/record.pb.h"

namespace kerf {
namespace {

constexpr int kRevisionFormat = 1;

std::string ChecksumOf(const Digest& record, int64_t time) {
  return Hasher().Field(record.hex()).Field(std::to_string(time)).Finish().hex();
}

SealedRecord Seal(std::string record, int64_t time, const RevisionStamp& stamp) {
  Digest name = Digest::Of(record);
  store::v1::RecordFile file;
  file.set_record(std::move(record));
  file.set_registered_at(time);
  file.set_sha256(ChecksumOf(name, time));
  if (stamp.number > 0) {
    store::v1::Revision revision;
    revision.set_format(kRevisionFormat);
    revision.set_number(stamp.number);
    revision.set_created_at(stamp.created_at);
    revision.set_staged(stamp.staged);
    revision.set_needs_whole(stamp.needs_whole);
    file.set_revision(revision.SerializeAsString());
    file.set_revision_sha256(Digest::Of(file.revision()).hex());
  }
  return {std::move(name), file.SerializeAsString()};
}

bool ParseIntact(std::string_view bytes, store::v1::RecordFile& file) {
  if (!file.ParseFromString(bytes) ||
      ChecksumOf(Digest::Of(file.record()), file.registered_at()) != file.sha256())
    return false;
  return (file.revision().empty() && file.revision_sha256().empty()) ||
         Digest::Of(file.revision()).hex() == file.revision_sha256();
}

void AddDigests(const store::v1::Record::Entry& entry, std::set<std::string>& digests) {
  digests.insert(entry.weight_sha256().begin(), entry.weight_sha256().end());
  digests.insert(entry.fingerprint());
}

}  // namespace

SealedRecord SealedRecord::Of(const store::v1::Record& record, int64_t time,
                              const RevisionStamp& stamp) {
  return Seal(record.SerializeAsString(), time, stamp);
}

std::optional<SealedRecord> SealedRecord::Restamped(std::string_view bytes, int64_t time,
                                                    const RevisionStamp& stamp) {
  store::v1::RecordFile file;
  if (!ParseIntact(bytes, file)) return std::nullopt;
  return Seal(std::move(*file.mutable_record()), time, stamp);
}

std::optional<int64_t> UnsealRecord(std::string_view bytes, store::v1::Record& record,
                                    RevisionStamp* stamp) {
  store::v1::RecordFile file;
  store::v1::Revision revision;
  if (!ParseIntact(bytes, file) || !record.ParseFromString(file.record()) ||
      !revision.ParseFromString(file.revision()))
    return std::nullopt;
  if (stamp != nullptr) {
    *stamp = {revision.number(), revision.created_at(), revision.staged(), revision.needs_whole(),
              revision.format() > kRevisionFormat};
  }
  return file.registered_at();
}

std::set<std::string> DigestsIn(const store::v1::Record& record) {
  std::set<std::string> digests;
  for (const store::v1::Record::Entry& entry : record.entries()) AddDigests(entry, digests);
  if (record.whole().has_entry()) AddDigests(record.whole().entry(), digests);
  for (const auto& input : record.whole().inputs()) {
    if (!input.fallback().sha256().empty()) digests.insert(input.fallback().sha256());
  }
  if (record.has_source()) digests.insert(record.source().sha256());
  digests.insert(record.source().weight_sha256().begin(), record.source().weight_sha256().end());
  return digests;
}

}  // namespace kerf
