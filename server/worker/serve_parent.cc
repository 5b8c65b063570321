#include "server/worker/serve_parent.h"

#include <malloc.h>
#include <sys/resource.h>

#include <array>
#include <csignal>
#include <fstream>
#include <thread>

#include "base/reason.h"
#include "base/status.h"
#include "server/common/pacer.h"
#include "server/common/without_throwing.h"
#include "server/worker/channel.h"

namespace kerf {
namespace {

thread_local Lane::Flags* own_lane = nullptr;
std::array<struct sigaction, NSIG> earlier_actions;

void OnFatalSignal(int number, siginfo_t* info, void* /*context*/) {
  if (info->si_code <= 0 && info->si_pid != getpid()) _exit(channel::kExitOnOutsideSignal + number);
  if (own_lane != nullptr) own_lane->crashed = true;
  sigaction(number, &earlier_actions[number], nullptr);
  std::raise(number);
}

void NoteFatalSignals() {
  struct sigaction action{};
  action.sa_sigaction = OnFatalSignal;
  action.sa_flags = SA_SIGINFO;
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV})
    sigaction(number, &action, &earlier_actions[number]);
}

template <typename Response, typename Work>
void Fill(Response& response, const Work& work) {
  const absl::Status status = WithoutThrowing(work);
  if (status.ok()) return;
  response.Clear();
  response.set_code(status.raw_code());
  response.set_error(status.message());
  if constexpr (std::same_as<Response, worker::v1::Response>)
    response.set_reason(reason::Of(status));
}

// The C library keeps freed memory for itself. After a plan that is for the best for a while, since
// plans come in series and new pages are a good part of their time.
void GiveMemoryBack(bool soon_needed) {
  constexpr std::chrono::seconds kLull(10);
  static std::atomic<uint64_t> calls = 0;
  static std::atomic<bool> waiting = false;
  ++calls;
  if (soon_needed) {
    if (waiting.exchange(true)) return;
    for (uint64_t seen = 0; seen != calls;) {
      seen = calls;
      std::this_thread::sleep_for(kLull);
    }
    waiting = false;
  }
  malloc_trim(0);
}

// For a runner. Trimming visits every gap in a heap that grows with its graphs, and holds up their
// runs meanwhile, so one trim may stand for many loads and releases.
void GiveMemoryBackSoon() {
  static std::atomic<int> requests = 0;
  if (requests++ > 0) return;
  std::thread([] {
    static Pacer trims;
    for (int left = 1; left > 0;) {
      std::this_thread::sleep_until(trims.due());
      const int answered = requests;
      trims.Run([] { return malloc_trim(0); });
      left = requests -= answered;
    }
  }).detach();
}

void ServeCall(ParentRequests& requests, FileDescriptor socket) {
  worker::v1::Request::CallCase call{};
  {
    worker::v1::Request request;
    worker::v1::Response response;
    Fill(response, [&] {
      KERF_ASSIGN_OR_RETURN(const std::string bytes, channel::Receive(socket.get()));
      return request.ParseFromString(bytes) ? requests.Answer(request, response)
                                            : Invalid("the request is malformed");
    });
    channel::Send(socket.get(), response.SerializeAsString()).IgnoreError();
    call = request.call_case();
  }
  socket.Close();
  if (call == worker::v1::Request::kLoad) {
    GiveMemoryBackSoon();
  } else {
    GiveMemoryBack(/*soon_needed=*/call == worker::v1::Request::kPlan);
  }
}

void ServeLane(ParentRequests& requests, std::unique_ptr<Lane> lane) {
  own_lane = &lane->flags();
  worker::v1::RunRequest request;
  worker::v1::RunResponse response;
  RunControl control{.cancelled = [flags = own_lane] { return flags->cancelled.load(); }};
  while (lane->Receive(request, /*wait=*/true).ok()) {
    response.Clear();
    control.max_bytes = request.max_bytes();
    Fill(response, [&] {
      KERF_ASSIGN_OR_RETURN(const std::vector<TensorView> inputs, lane->View(request.inputs()));
      return requests.Run(request, inputs, control, *lane, response);
    });
    // It may have been stopped for the memory that it took.
    if (own_lane->cancelled) malloc_trim(0);
    if (!lane->Write(response).ok()) break;
    lane->Signal();
  }
  own_lane = nullptr;
}

}  // namespace

void ConfineChild(uint64_t max_memory_bytes) {
  const rlimit memory{max_memory_bytes, max_memory_bytes};
  const rlimit no_core{0, 0};
  if (max_memory_bytes > 0) setrlimit(RLIMIT_DATA, &memory);
  setrlimit(RLIMIT_CORE, &no_core);
  // If the container runs out of memory all the same, the kernel should end this, not kerfd.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
}

void ServeParent(ParentRequests& requests) {
  using Kind = channel::Control::Kind;
  NoteFatalSignals();
  // Under another allocator, the first call sets glibc's own up, which two threads must not do.
  malloc_trim(0);
  while (true) {
    std::vector<FileDescriptor> attached;
    const absl::StatusOr<channel::Control> control =
        channel::ReceiveControl(channel::kControlFd, attached);
    if (!control.ok()) _exit(0);
    if (control->kind == Kind::kRelease) {
      // On this thread, so that the memory is free before a later load takes it.
      requests.Release(control->executable);
      GiveMemoryBackSoon();
    } else if (control->kind == Kind::kCall && attached.size() == 1) {
      std::thread(ServeCall, std::ref(requests), std::move(attached[0])).detach();
    } else if (attached.size() == 2) {
      auto lane = Lane::Open(std::move(attached[0]), attached[1].get());
      if (lane.ok()) std::thread(ServeLane, std::ref(requests), *std::move(lane)).detach();
    }
  }
}

}  // namespace kerf
