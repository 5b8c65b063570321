#include "client/transport/pool.h"

#include <pthread.h>

#include <thread>
#include <utility>
#include <vector>

#include "client/transport/background_thread.h"
#include "client/transport/fork_locks.h"

namespace kerf::transport {
namespace {

constexpr auto kKeepaliveInterval = std::chrono::seconds(1);

// A lease can be idle for days, and a server hangs up on a peer that ignores its pings.
void StartKeepalive(const std::weak_ptr<Connection>& weak) {
  StartBackgroundThread("kerf-keepalive", [weak] {
    while (true) {
      std::this_thread::sleep_for(kKeepaliveInterval);
      const std::shared_ptr<Connection> connection = weak.lock();
      if (!connection) return;
      connection->PollIfIdle();
    }
  });
}

class Pool {
 public:
  static Pool& Get() {
    static Pool* const pool = [] {
      auto* created = new Pool;
      pthread_atfork(nullptr, nullptr, InChild);
      return created;
    }();
    return *pool;
  }

  std::shared_ptr<Connection> Find(const Settings& settings) KERF_EXCLUDES(pool_mutex) {
    const MutexLock lock(pool_mutex);
    for (const Entry& entry : entries_) {
      std::shared_ptr<Connection> connection = entry.connection.lock();
      if (connection && entry.settings == settings && connection->IsUsable()) return connection;
    }
    return nullptr;
  }

  void Add(const Settings& settings, const std::shared_ptr<Connection>& connection)
      KERF_EXCLUDES(pool_mutex) {
    const MutexLock lock(pool_mutex);
    std::erase_if(entries_, [](const Entry& entry) { return entry.connection.expired(); });
    entries_.push_back({settings, connection});
  }

 private:
  struct Entry {
    Settings settings;
    std::weak_ptr<Connection> connection;
  };

  static void InChild() {
    const MutexLock lock(pool_mutex);
    Pool& pool = Get();
    for (const Entry& entry : std::exchange(pool.entries_, {})) {
      if (std::shared_ptr<Connection> connection = entry.connection.lock()) {
        connection->AbandonAfterFork();
        pool.abandoned_.push_back(std::move(connection));
      }
    }
  }

  std::vector<Entry> entries_ KERF_GUARDED_BY(pool_mutex);
  std::vector<std::shared_ptr<Connection>> abandoned_ KERF_GUARDED_BY(pool_mutex);
};

}  // namespace

std::shared_ptr<Connection> SharedConnection(const Settings& settings, Deadline deadline) {
  if (auto connection = Pool::Get().Find(settings)) return connection;
  // Connecting can be slow, so it happens unlocked. Threads that race get a connection each.
  auto connection = std::make_shared<Connection>(settings, deadline);
  StartKeepalive(connection);
  Pool::Get().Add(settings, connection);
  return connection;
}

}  // namespace kerf::transport
