#include "server/names/record_reader.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "core/passes/check_limits.h"
#include "kerf/store/v1/record.pb.h"
#include "server/common/log.h"

namespace kerf {

absl::StatusOr<std::shared_ptr<const ParsedPayload>> RecordReader::Parse(
    const std::string& payload) {
  KERF_RETURN_IF_ERROR(CheckNetSize(payload.size(), limits_));
  const Digest digest = Digest::Of(payload);
  {
    const MutexLock lock(mutex_);
    if (auto known = payloads_[digest].lock()) return known;
    if (payloads_.size() > 2 * payloads_when_pruned_) {
      std::erase_if(payloads_, [](const auto& entry) { return entry.second.expired(); });
      payloads_when_pruned_ = payloads_.size();
    }
  }
  KERF_ASSIGN_OR_RETURN(const Payload parsed, Payload::Parse(payload));
  KERF_RETURN_IF_ERROR(CheckLimits(parsed.graph, limits_));
  auto source = std::make_shared<const ParsedPayload>(payload, parsed);
  KERF_RETURN_IF_ERROR(BackendOf(*source).status());
  const MutexLock lock(mutex_);
  payloads_[digest] = source;
  return source;
}

absl::StatusOr<const BackendInfo*> RecordReader::BackendOf(const ParsedPayload& source) const {
  const auto backend = std::ranges::find(backends_, source.backend, &BackendInfo::name);
  if (backend != backends_.end()) return &*backend;
  return Invalid("the net was transformed for backend %s, which this server does not have",
                 Quote(source.backend));
}

absl::StatusOr<Executable> RecordReader::ExecutableOf(std::shared_ptr<const ParsedPayload> source,
                                                      std::vector<Digest> weights) const {
  if (weights.size() != source->signature.weights.size())
    return Invalid("model %s has the wrong number of weights", Quote(source->name.model_id));
  KERF_ASSIGN_OR_RETURN(const BackendInfo* backend, BackendOf(*source));
  return Executable({std::move(source), std::move(weights)}, *backend);
}

absl::StatusOr<std::shared_ptr<const Record>> RecordReader::Read(const FileInfo& file) {
  store::v1::Record stored;
  Record record{.file = file};
  KERF_ASSIGN_OR_RETURN(record.time, store_.ReadRecord(file.path, stored, &record.stamp));
  record.model_id = stored.has_whole() ? stored.whole().model_id() : stored.deleted_model_id();
  record.state = static_cast<Record::State>(stored.state());
  record.error = stored.error();
  record.digests = DigestsIn(stored);
  record.is_transform = stored.has_whole() || !stored.options().empty();
  const bool is_later =
      !store::v1::Record::State_IsValid(stored.state()) || record.stamp.is_of_later_format;
  const auto options = std::make_shared<const std::vector<std::string>>(stored.options().begin(),
                                                                        stored.options().end());
  for (const store::v1::Record::Entry& partition : stored.entries()) {
    record.model_id = partition.model_id();
    if (std::optional<Record::Entry> entry = ReadFor(record, partition, is_later))
      record.entries.emplace_back(*std::move(entry)).options = options;
  }
  if (stored.whole().has_entry())
    record.whole_entry = ReadFor(record, stored.whole().entry(), is_later);
  if (stored.has_whole()) record.SetWhole(std::move(*stored.mutable_whole()));
  if (stored.has_source()) {
    if (!record.is_unready()) stored.mutable_source()->clear_net();
    record.source.reset(stored.release_source());
  }
  record.transform_id = record.is_unready() ? record.TransformId() : file.name();
  return std::make_shared<const Record>(std::move(record));
}

std::optional<Record::Entry> RecordReader::ReadFor(Record& record,
                                                   const store::v1::Record::Entry& stored,
                                                   bool is_of_later_format) {
  absl::StatusOr<Record::Entry> entry =
      is_of_later_format ? Unsupported("a later kerf wrote it") : Read(stored);
  if (!entry.ok()) {
    // The record stays on disk: its backend may be back after the next start.
    Log("record_skipped", {{"error", std::string(entry.status().message())}});
    record.has_all_entries = false;
    return std::nullopt;
  }
  if (entry->version) record.digests.insert(entry->version->fingerprint().hex());
  return *std::move(entry);
}

absl::StatusOr<Record::Entry> RecordReader::Read(const store::v1::Record::Entry& stored) {
  Record::Entry entry{.fingerprint = stored.fingerprint()};
  KERF_ASSIGN_OR_RETURN(entry.source, Parse(stored.payload()));
  if (!stored.weights_known()) return entry;
  std::vector<Digest> weights;
  for (const std::string& hex : stored.weight_sha256()) {
    if (const std::optional<Digest> digest = Digest::Parse(hex)) weights.push_back(*digest);
  }
  KERF_ASSIGN_OR_RETURN(Executable executable, ExecutableOf(entry.source, std::move(weights)));
  entry.version = std::make_shared<const Version>(std::move(executable), entry.fingerprint);
  return entry;
}

}  // namespace kerf
