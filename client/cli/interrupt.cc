#include "client/cli/interrupt.h"

#include <csignal>
#include <mutex>
#include <thread>

#include "base/status.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

struct CleanUps {
  // Never destroyed, since the watching thread outlives main.
  static CleanUps& Get() {
    static auto* const instance = new CleanUps;
    return *instance;
  }

  std::mutex mutex;
  std::list<std::function<void()>> list;
};

void Watch(sigset_t signals) {
  int received = 0;
  sigwait(&signals, &received);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  const std::scoped_lock lock(CleanUps::Get().mutex);
  for (const auto& clean_up : CleanUps::Get().list) clean_up();
  // A shell ends a loop only if the command died of the signal.
  std::raise(received);
}

// Other threads go on creating files until the process ends, but not under a new name.
void RemoveInUse(const fs::path& folder) {
  const fs::path aside = fs::path(folder) += "-removed";
  std::error_code error;
  fs::rename(folder, aside, error);
  fs::remove_all(aside, error);
}

}  // namespace

void WatchForInterrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);  // As under nohup.
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread(Watch, signals).detach();
}

OnInterrupt::OnInterrupt(std::function<void()> clean_up) {
  CleanUps& all = CleanUps::Get();
  const std::scoped_lock lock(all.mutex);
  entry_ = all.list.insert(all.list.begin(), std::move(clean_up));
}

OnInterrupt::~OnInterrupt() {
  const std::scoped_lock lock(CleanUps::Get().mutex);
  CleanUps::Get().list.erase(entry_);
}

absl::StatusOr<std::unique_ptr<TemporaryFolder>> TemporaryFolder::Create(const fs::path& parent) {
  KERF_ASSIGN_OR_RETURN(auto folder, ScratchFolder::Create(fs::absolute(parent)));
  std::error_code error;  // Some file systems have no permissions.
  fs::permissions(folder->path(), fs::perms::group_all | fs::perms::others_all,
                  fs::perm_options::remove, error);
  return std::unique_ptr<TemporaryFolder>(new TemporaryFolder(std::move(folder)));
}

TemporaryFolder::TemporaryFolder(std::unique_ptr<ScratchFolder> folder)
    : remover_(std::bind_front(RemoveInUse, folder->path())), folder_(std::move(folder)) {}

}  // namespace kerf::cli
