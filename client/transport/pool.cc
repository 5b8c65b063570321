#include "client/transport/pool.h"

#include <pthread.h>

#include <csignal>
#include <thread>
#include <vector>

namespace kerf::transport {
namespace {

constexpr auto kKeepaliveInterval = std::chrono::seconds(1);

// A lease can be idle for days, and a server hangs up on a peer that ignores its pings.
void StartKeepalive(const std::weak_ptr<Connection>& weak) {
  const auto answer_pings = [weak] {
    while (true) {
      std::this_thread::sleep_for(kKeepaliveInterval);
      const std::shared_ptr<Connection> connection = weak.lock();
      if (!connection) return;
      connection->PollIfIdle();
    }
  };
  // The thread inherits this mask, so the host's signals never land on it.
  struct BlockSignals {
    BlockSignals() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~BlockSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  } const blocked;
  std::thread(answer_pings).detach();
}

class Pool {
 public:
  static Pool& Get() {
    static Pool* const pool = [] {
      pthread_atfork(BeforeFork, InParent, InChild);
      return new Pool;
    }();
    return *pool;
  }

  std::shared_ptr<Connection> Find(const Settings& settings) KERF_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    for (const Entry& entry : entries_) {
      std::shared_ptr<Connection> connection = entry.connection.lock();
      if (connection && entry.settings == settings && connection->IsUsable()) return connection;
    }
    return nullptr;
  }

  void Add(const Settings& settings, const std::shared_ptr<Connection>& connection)
      KERF_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    std::erase_if(entries_, [](const Entry& entry) { return entry.connection.expired(); });
    entries_.push_back({settings, connection});
  }

 private:
  struct Entry {
    Settings settings;
    std::weak_ptr<Connection> connection;
  };

  // The lock is taken in one handler and released in the others.
  static void BeforeFork() KERF_THREAD_ANNOTATION(no_thread_safety_analysis) {
    Get().mutex_.lock();
  }
  static void InParent() KERF_THREAD_ANNOTATION(no_thread_safety_analysis) {
    Get().mutex_.unlock();
  }
  static void InChild() KERF_THREAD_ANNOTATION(no_thread_safety_analysis) {
    Pool& pool = Get();
    for (const Entry& entry : std::exchange(pool.entries_, {})) {
      if (std::shared_ptr<Connection> connection = entry.connection.lock()) {
        connection->AbandonAfterFork();
        pool.abandoned_.push_back(std::move(connection));
      }
    }
    pool.mutex_.unlock();
  }

  Mutex mutex_;
  std::vector<Entry> entries_ KERF_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Connection>> abandoned_ KERF_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<Connection> SharedConnection(const Settings& settings) {
  if (auto connection = Pool::Get().Find(settings)) return connection;
  // Connecting can be slow, so it happens unlocked. Threads that race get a connection each.
  auto connection = std::make_shared<Connection>(settings);
  StartKeepalive(connection);
  Pool::Get().Add(settings, connection);
  return connection;
}

}  // namespace kerf::transport
