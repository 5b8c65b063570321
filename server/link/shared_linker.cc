#include "server/link/shared_linker.h"

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"
#include "server/link/linker.h"
#include "server/store/artifacts.h"

namespace kerf {
namespace {

constexpr std::chrono::milliseconds kCancelCheckInterval(100);

absl::StatusOr<Manifest> FindOnDisk(const Store& store, const ArtifactId& id) {
  Manifest found;
  KERF_RETURN_IF_ERROR(FindArtifact(store, id, [&](const Manifest& whole) { found = whole; }));
  return found;
}

absl::Status ProvideWeights(const SharedLinker::Job& job, std::span<const Digest> weights) {
  KERF_RETURN_IF_ERROR(job.store.FetchWeights(weights));
  for (const Digest& weight : weights) {
    absl::Status status = job.store.VerifyWeight(weight).status();
    if (absl::IsNotFound(status) && job.store.is_cache()) {
      KERF_RETURN_IF_ERROR(job.store.FetchWeights({&weight, 1}));
      status = job.store.VerifyWeight(weight).status();
    }
    if (absl::IsNotFound(status)) {
      return MissingWeight(absl::StrFormat(
          "the store lacks weight %s of model %s; transform it again, a Caffe2 net with --weights "
          "and --out-weights",
          weight.Short(), Quote(job.model_id)));
    }
    KERF_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Manifest> SharedLinker::Obtain(const Job& job, const Cancelled& cancelled) {
  const ArtifactId id = ArtifactId::OfLinked(job.source, job.options);
  absl::StatusOr<Manifest> found = FindOnDisk(job.store, id);
  if (!absl::IsNotFound(found.status())) return found;
  const std::pair key(job.tenant, id.name);
  {
    const MutexLock lock(mutex_);
    while (!in_progress_.insert(key).second) {
      if (IsSet(cancelled)) return absl::CancelledError("the caller has gone");
      ended_.wait_for(mutex_, kCancelCheckInterval);
    }
  }
  const absl::Cleanup end = [&] {
    const MutexLock lock(mutex_);
    in_progress_.erase(key);
    ended_.notify_all();
  };
  found = FindOnDisk(job.store, id);
  return absl::IsNotFound(found.status()) ? FetchOrCompile(job, id, cancelled) : found;
}

absl::StatusOr<Manifest> SharedLinker::FetchOrCompile(const Job& job, const ArtifactId& id,
                                                      const Cancelled& cancelled) {
  absl::StatusOr<Manifest> fetched = job.store.FetchArtifact(id);
  if (!absl::IsNotFound(fetched.status())) return fetched;
  KERF_ASSIGN_OR_RETURN(const auto claim, job.store.ClaimCompile(id, cancelled));
  fetched = job.store.FetchArtifact(id);
  if (!absl::IsNotFound(fetched.status())) return fetched;

  const Stopwatch watch;
  KERF_ASSIGN_OR_RETURN(const MarkedModel model, job.read_source());
  KERF_ASSIGN_OR_RETURN(const Semaphore::Permit turn, compiler_.TakeTurn(job.tenant, cancelled));
  KERF_RETURN_IF_ERROR(ProvideWeights(job, model.weights));
  const Linker::Job compile{id, model.bytes, job.store.Folder(Store::kWeights), job.options};
  KERF_ASSIGN_OR_RETURN(Manifest manifest, Linker(limits_).Compile(compile, job.store, cancelled));
  metrics_.CountCompile("link");
  Log("linked", {{"model", job.model_id},
                 {"source", job.source.Short()},
                 {"seconds", absl::StrFormat("%.4f", watch.seconds())}});
  return manifest;
}

}  // namespace kerf
