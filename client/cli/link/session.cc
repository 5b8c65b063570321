#include "client/cli/link/session.h"

#include <fstream>

#include "absl/strings/str_cat.h"
#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "client/cli/link/thin.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "client/cli/revision_name.h"
#include "client/cli/session.h"
#include "core/onnx/marks.h"
#include "onnx/onnx_pb.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

// A collector, here or on the server, may remove files between two steps.
constexpr int kMostAttempts = 3;
constexpr const char* kFromStore = "from the store";

absl::Status WriteWeight(const WeightReader& weight, const Digest& digest, const fs::path& file) {
  std::ofstream out(file, std::ios::binary);
  Hasher hasher;
  KERF_RETURN_IF_ERROR(weight.ForEachPiece([&](const std::string& piece) {
    hasher.Append(piece);
    return out << piece << std::flush
               ? absl::OkStatus()
               : absl::ErrnoToStatus(errno,
                                     "cannot write into the store, at " + Quote(file.string()));
  }));
  return hasher.Finish() == digest ? absl::OkStatus()
                                   : absl::AbortedError("it changed while it was being read");
}

absl::StatusOr<Manifest> ManifestOf(const v1::LinkResponse& response) {
  Manifest manifest;
  for (const v1::LinkResponse::Part& part : response.parts()) {
    const std::optional<Digest> digest = Digest::Parse(part.sha256());
    if (!digest || part.bytes() < 0) return absl::InternalError("the server's answer is malformed");
    manifest.parts.push_back({*digest, part.bytes(), part.crc32c()});
  }
  return manifest;
}

// An earlier link may have left the part there, under a store that is gone.
bool TakeFromFolder(const fs::path& placed, const Digest& digest, const fs::path& file) {
  std::error_code error;
  if (!fs::is_regular_file(fs::symlink_status(placed, error))) return false;
  fs::create_hard_link(placed, file, error);
  if (error) fs::copy_file(placed, file, error);
  const absl::StatusOr<HashedFile> hashed = HashFile(file);
  if (hashed.ok() && hashed->digest == digest) return true;
  fs::remove(file, error);
  return false;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LinkSession>> LinkSession::Open(const Flags& flags,
                                                               const absl::StatusOr<fs::path>& root,
                                                               const fs::path& spare) {
  std::unique_ptr<LinkSession> session(new LinkSession(flags));
  auto store = root.ok() ? MachineStore::Open(*root, flags.config) : root.status();
  if (!store.ok()) {
    const std::string cause(store.status().message());
    KERF_RETURN_IF_ERROR(MakeFolders(spare));
    KERF_ASSIGN_OR_RETURN(session->spare_, TemporaryFolder::Create(spare));
    KERF_ASSIGN_OR_RETURN(store,
                          MachineStore::Open(session->spare_->path() / "store", flags.config));
    PrintWarning(cause +
                 "; without a store, the model shares no memory with other folders' models");
  }
  session->store_ = *std::move(store);
  return session;
}

absl::StatusOr<LinkSession::Outcome> LinkSession::Link(const LinkSource& source,
                                                       const fs::path& out,
                                                       std::optional<Obtained> obtained) {
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    if (attempt > 0 || !obtained) {
      KERF_ASSIGN_OR_RETURN(obtained, Obtain(source, out));
    }
    Outcome outcome{.origin = obtained->origin};
    const auto place = [&](const Manifest& manifest, const fs::path& parts) {
      const Progress progress("writing");
      KERF_ASSIGN_OR_RETURN(outcome.placed, PlaceLinked(manifest, parts, out, flags_.copy));
      return absl::OkStatus();
    };
    KERF_ASSIGN_OR_RETURN(const bool was_whole, store_->Use(obtained->id, place));
    if (was_whole) return outcome;
  }
  return absl::AbortedError("the store keeps losing or damaging its files; check its disk");
}

absl::StatusOr<LinkSession::Obtained> LinkSession::Obtain(const LinkSource& source,
                                                          const fs::path& out) {
  const bool is_self_contained = !source.model.empty() && !source.is_thin;
  if (is_self_contained) {
    const ArtifactId id = ArtifactId::OfLinked(Digest::Of(source.model), options());
    if (store_->Has(id)) return Obtained{id, kFromStore};
    if (flags_.server.empty() || server_has_failed_) return Compile(source.model, source);
  }
  absl::StatusOr<Obtained> obtained = absl::NotFoundError("");
  for (int attempt = 0; attempt < kMostAttempts && absl::IsNotFound(obtained.status()); ++attempt) {
    const absl::StatusOr<v1::LinkResponse> response = AskService(source);
    if (!response.ok()) {
      obtained = response.status();
      break;
    }
    obtained = response->parts().empty() ? Compile(response->onnx_model(), source)
                                         : Install(*response, source, out);
  }
  if (obtained.ok() || source.model.empty()) return obtained;
  const bool is_unknown = absl::IsNotFound(obtained.status());
  if (is_self_contained) {
    if (!is_unknown) PrintWarning(absl::StrCat(obtained.status().message(), "; compiling here"));
    server_has_failed_ = !is_unknown;
    return Compile(source.model, source);
  }
  if (!is_unknown && reason::Of(obtained.status()) != reason::kMissingWeight) return obtained;
  KERF_ASSIGN_OR_RETURN(const std::string whole, WithoutPartitions(source));
  return Compile(whole, source);
}

absl::StatusOr<v1::LinkResponse> LinkSession::AskService(const LinkSource& source) {
  if (!client_) {
    KERF_ASSIGN_OR_RETURN(client_, OpenClient(flags_));
  }
  v1::LinkRequest request;
  if (source.model.empty()) {
    KERF_ASSIGN_OR_RETURN(const RevisionName name,
                          RevisionName::Resolve(*client_, source.model_id));
    request.set_model_id(name.model_id);
    request.set_revision(name.revision);
  } else {
    request.set_model_id(source.model_id);
    request.set_sha256(Digest::Of(source.model).hex());
  }
  request.set_portable(options().portable);
  request.set_kernels(options().kernels);
  request.set_cpu(CpuId());
  request.set_source_only(flags_.server.empty());
  const Progress progress("compiling on the server");
  return UnlessTooOld(client_->Link(request), *client_, "to link from");
}

absl::StatusOr<LinkSession::Obtained> LinkSession::Install(const v1::LinkResponse& response,
                                                           const LinkSource& source,
                                                           const fs::path& out) {
  KERF_ASSIGN_OR_RETURN(const Manifest manifest, ManifestOf(response));
  const std::optional<Digest> digest = Digest::Parse(response.source_sha256());
  if (!digest) return absl::InternalError("the server's answer is malformed");
  const ArtifactId id = ArtifactId::OfLinked(*digest, options());
  if (store_->Has(id)) return Obtained{id, kFromStore};
  const Progress progress("fetching");
  KERF_RETURN_IF_ERROR(store_->Install(id, manifest, [&](const Digest& part, const fs::path& file) {
    return TakeFromFolder(out.parent_path() / kPartsFolder / part.hex(), part, file)
               ? absl::OkStatus()
               : Fetch(part, file, source);
  }));
  return Obtained{id, "compiled by the server" + TakeFetched()};
}

absl::StatusOr<LinkSession::Obtained> LinkSession::Compile(const std::string& model,
                                                           const LinkSource& source) {
  const ArtifactId id = ArtifactId::OfLinked(Digest::Of(model), options());
  if (store_->Has(id)) return Obtained{id, kFromStore};
  onnx::ModelProto parsed;
  if (!parsed.ParseFromString(model))
    return absl::InternalError("the server's answer is malformed");
  KERF_ASSIGN_OR_RETURN(const std::set<Digest> marked, MarkedWeights(parsed));
  MachineStore::Weights weights;
  for (const Digest& digest : marked)
    (source.weights.contains(digest.hex()) ? weights.lent : weights.kept).insert(digest);
  weights.provide = [&](const Digest& digest, const fs::path& file) {
    const auto own = source.weights.find(digest.hex());
    return own == source.weights.end() ? Fetch(digest, file, source)
                                       : WriteWeight(own->second, digest, file);
  };
  const Progress progress("compiling");
  KERF_RETURN_IF_ERROR(store_->Compile(id, model, weights, options()));
  return Obtained{id, "compiled here" + TakeFetched()};
}

absl::StatusOr<std::string> LinkSession::WithoutPartitions(const LinkSource& thin) {
  onnx::ModelProto model;
  if (!model.ParseFromString(thin.model)) return Invalid("it is not an ONNX model");
  KERF_RETURN_IF_ERROR(
      InlinePartitions(model, [&](const Digest& digest) -> absl::StatusOr<std::string> {
        KERF_ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
        KERF_RETURN_IF_ERROR(Fetch(digest, folder->path() / "weight", thin));
        return ReadFile(folder->path() / "weight");
      }));
  return model.SerializeAsString();
}

absl::Status LinkSession::Fetch(const Digest& digest, const fs::path& file,
                                const LinkSource& source) {
  if (!client_) return Invalid("weight %s has a digest mark, but no elements", digest.Short());
  const absl::StatusOr<int64_t> bytes = client_->FetchFile(digest.hex(), file, source.model_id);
  fetched_bytes_ += bytes.value_or(0);
  if (!absl::IsNotFound(bytes.status())) return bytes.status();
  return Error(
      absl::StatusCode::kNotFound, "%s lacks weight %s of model %s; %s",
      flags_.server.empty() ? "this machine's store" : "kerfd at " + Printable(flags_.server),
      digest.Short(), Quote(source.model_id),
      flags_.server.empty() ? "name the server that has it with --server, or link the source"
                            : "transform it again, or link the source");
}

std::string LinkSession::TakeFetched() {
  const int64_t bytes = fetched_bytes_.exchange(0);
  return flags_.server.empty() || bytes == 0 ? "" : ", with " + FormatBytes(bytes) + " fetched";
}

}  // namespace kerf::cli
