#include "server/worker/dry_run.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/status.h"
#include "server/common/without_throwing.h"

namespace kerf {

absl::Status DryRun(const std::function<void()>& work) {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return absl::ErrnoToStatus(errno, "cannot fork");
  if (child == 0) {
    // If it hangs, kerfd kills only the worker.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(0);
    WithoutThrowing([&] {
      work();
      return absl::OkStatus();
    }).IgnoreError();
    _exit(0);
  }
  int outcome = 0;
  while (waitpid(child, &outcome, 0) < 0) {
    if (errno != EINTR) return absl::ErrnoToStatus(errno, "cannot wait for a forked process");
  }
  if (!WIFSIGNALED(outcome)) return absl::OkStatus();
  return Unsupported("asked about the op, its process died of signal %d", WTERMSIG(outcome));
}

absl::Status DryRunBackend::Supports(std::string_view model) const {
  KERF_RETURN_IF_ERROR(DryRun([&] { inner_.Supports(model).IgnoreError(); }));
  return inner_.Supports(model);
}

absl::StatusOr<std::string> DryRunBackend::InferTypes(std::string_view model) const {
  KERF_RETURN_IF_ERROR(DryRun([&] { inner_.InferTypes(model).IgnoreError(); }));
  return inner_.InferTypes(model);
}

}  // namespace kerf
