// A child for the tests of the pool and the runtime. It answers a plan with its process id and the
// request, and a run with its input, unless those name a fault.

#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/status.h"
#include "server/worker/serve_parent.h"

namespace kerf {
namespace {

absl::Status Misbehave(std::string_view fault, const Cancelled& cancelled = nullptr) {
  if (fault == "die") std::raise(SIGKILL);
  if (fault == "crash") std::abort();
  if (fault == "crash elsewhere") std::thread(std::abort).join();
  if (fault == "hang") pause();
  if (fault == "sick") return absl::InternalError(std::to_string(getpid()));
  std::vector<std::string> hoard;
  while (fault == "wait" || fault == "grow") {
    if (IsSet(cancelled)) return absl::InternalError("stopped");
    if (fault == "grow" && hoard.size() < 500) hoard.emplace_back(size_t{1} << 20, 'x');
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return absl::OkStatus();
}

class Echo final : public ParentRequests {
 public:
  absl::Status Answer(const worker::v1::Request& request, worker::v1::Response& response) override {
    response.set_planned(std::to_string(getpid()) + " " + request.plan());
    return Misbehave(request.has_load() ? request.load().payload() : request.plan());
  }

  absl::Status Run(const worker::v1::RunRequest& /*request*/, std::span<const TensorView> inputs,
                   const RunControl& control, Lane& lane,
                   worker::v1::RunResponse& response) override {
    KERF_RETURN_IF_ERROR(Misbehave(inputs[0].bytes, control.cancelled));
    KERF_ASSIGN_OR_RETURN(const std::span<char> room,
                          lane.Allocate(inputs[0].dtype, inputs[0].dims, *response.add_outputs()));
    std::ranges::copy(inputs[0].bytes, room.begin());
    return absl::OkStatus();
  }

  void Release(uint64_t /*executable*/) override {}
};

}  // namespace
}  // namespace kerf

// NOLINTNEXTLINE(bugprone-exception-escape): the parent reports an abort.
int main() {
  kerf::Echo echo;
  kerf::ServeParent(echo);
}
