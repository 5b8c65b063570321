#include "server/names/record.h"

#include "kerf/store/v1/record.pb.h"

namespace kerf {
namespace {

void Encode(const Record::Entry& entry, store::v1::Record::Entry& out) {
  out.set_payload(entry.source->bytes);
  out.set_model_id(entry.source->name.model_id);
  out.set_fingerprint(entry.fingerprint);
  out.set_weights_known(entry.version != nullptr);
  if (entry.version) {
    for (const Digest& digest : entry.version->weights()) out.add_weight_sha256(digest.hex());
  } else {
    for (const auto& [name, digest] : entry.source->held) out.add_weight_sha256(digest.hex());
  }
}

// As it is once it is ready.
store::v1::Record Encode(const Record& record) {
  store::v1::Record stored;
  for (const Record::Entry& entry : record.entries) Encode(entry, *stored.add_entries());
  if (record.whole) *stored.mutable_whole() = *record.whole;
  if (record.whole_entry) Encode(*record.whole_entry, *stored.mutable_whole()->mutable_entry());
  if (!record.entries.empty()) {
    const std::vector<std::string>& options = *record.entries[0].options;
    stored.mutable_options()->Assign(options.begin(), options.end());
  }
  if (record.source) *stored.mutable_source() = *record.source;
  return stored;
}

}  // namespace

const Record::Options& Record::NoOptions() {
  static const Options kNone = std::make_shared<const std::vector<std::string>>();
  return kNone;
}

SealedRecord Record::Seal() const {
  store::v1::Record stored = Encode(*this);
  stored.set_state(static_cast<store::v1::Record::State>(state));
  if (state == State::kFailed) stored.set_error(error);
  if (state == State::kDeleted) stored.set_deleted_model_id(model_id);
  return SealedRecord::Of(stored, time, stamp);
}

std::string Record::TransformId() const {
  return Digest::Of(Encode(*this).SerializeAsString()).hex();
}

std::vector<Digest> Record::Weights() const {
  std::set<Digest> weights;
  for (const Entry& entry : entries) {
    if (entry.version)
      weights.insert(entry.version->weights().begin(), entry.version->weights().end());
  }
  if (const auto version = stamp.needs_whole ? WholeVersion() : nullptr) {
    weights.insert(version->weights().begin(), version->weights().end());
    weights.insert(defaults->digests().begin(), defaults->digests().end());
  }
  return {weights.begin(), weights.end()};
}

void Record::SetWhole(store::v1::Record::Whole stored) {
  stored.clear_entry();
  std::vector<Digest> digests;
  for (const auto& input : stored.inputs()) {
    const std::optional<Digest> digest = Digest::Parse(input.fallback().sha256());
    if (digest && !input.port().empty()) digests.push_back(*digest);
  }
  defaults = std::make_shared<DefaultValues>(std::move(digests));
  whole = std::make_shared<const store::v1::Record::Whole>(std::move(stored));
}

std::string Record::WholeObstacle() const {
  if (!whole)
    return "an earlier kerf transformed it, and kept only its partitions; transform it again";
  if (whole->format() > kWholeFormat) return "a later kerf transformed it; upgrade kerfd";
  if (!whole->obstacle().empty()) return whole->obstacle();
  if (!has_all_entries) return "this server lacks its backend";
  if (whole_entry ? whole_entry->version != nullptr : !entries.empty() && entries[0].version)
    return "";
  return "its weights were not given; transform it with --weights";
}

std::shared_ptr<const Version> Record::WholeVersion() const {
  if (!WholeObstacle().empty()) return nullptr;
  return whole_entry ? whole_entry->version : entries[0].version;
}

std::vector<std::shared_ptr<const Version>> Record::Versions() const {
  std::vector<std::shared_ptr<const Version>> versions;
  for (const Entry& entry : entries) {
    if (entry.version) versions.push_back(entry.version);
  }
  if (whole_entry && whole_entry->version) versions.push_back(whole_entry->version);
  return versions;
}

}  // namespace kerf
