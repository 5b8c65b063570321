#include "server/names/record.h"

#include "kerf/store/v1/record.pb.h"

namespace kerf {
namespace {

// As it is once it is ready.
store::v1::Record Encode(const Record& record) {
  store::v1::Record stored;
  for (const Record::Entry& entry : record.entries) {
    store::v1::Record::Entry& out = *stored.add_entries();
    out.set_payload(entry.source->bytes);
    out.set_model_id(record.model_id);
    out.set_fingerprint(entry.fingerprint);
    out.set_weights_known(entry.version != nullptr);
    if (entry.version) {
      for (const Digest& digest : entry.version->weights()) out.add_weight_sha256(digest.hex());
    } else {
      for (const auto& [name, digest] : entry.source->held) out.add_weight_sha256(digest.hex());
    }
  }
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
  return SealedRecord::Of(stored, time);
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
  return {weights.begin(), weights.end()};
}

}  // namespace kerf
