#include "server/link/linker.h"

#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "kerf/worker/v1/worker.pb.h"
#include "server/store/artifacts.h"

namespace kerf {

Linker::Linker(const ServerLimits& limits)
    : limits_(limits),
      pool_({{BundledFile("libexec/kerf-linker"), std::to_string(limits.compile_memory_bytes)}},
            std::chrono::seconds(limits.compile_seconds)) {}

absl::StatusOr<Manifest> Linker::Compile(const Job& job, const Store& store,
                                         const Cancelled& cancelled) {
  KERF_RETURN_IF_ERROR(store.Prepare());
  KERF_ASSIGN_OR_RETURN(const auto folder, ScratchFolder::Create(store.volume().scratch()));
  worker::v1::Request request;
  worker::v1::Request::Link& call = *request.mutable_link();
  call.set_model(job.model);
  call.set_weights(std::filesystem::absolute(job.weights).string());
  call.set_portable(job.options.portable);
  call.set_kernels(job.options.kernels);
  call.set_folder(std::filesystem::absolute(folder->path()).string());
  const absl::Status linked = pool_.Call(request, cancelled).status();
  if (!linked.ok()) {
    KERF_RETURN_IF_ERROR(CheckRoomIsLeft(folder->path()));
    return Explain(linked);
  }
  return SaveArtifact(store, job.id, folder->path());
}

absl::Status Linker::Explain(const absl::Status& failure) const {
  if (absl::IsDeadlineExceeded(failure)) {
    return Error(failure.code(), "linking took more than %s (limits.compile_seconds)",
                 Count(limits_.compile_seconds, "second"));
  }
  if (reason::Of(failure) == reason::kNoRoom) return DiskFilledUp();
  if (!absl::IsResourceExhausted(failure) && !absl::IsAborted(failure)) return failure;
  if (limits_.compile_memory_bytes == 0) return Within("linking failed", failure);
  return Error(failure.code(),
               "linking failed: %s (a compile may use %s of memory: limits.compile_memory_bytes)",
               failure.message(), FormatBytes(limits_.compile_memory_bytes));
}

}  // namespace kerf
