#include "client/transport/lease_keeper.h"

#include <pthread.h>

#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "client/transport/background_thread.h"
#include "client/transport/backoff.h"
#include "client/transport/pool.h"

namespace kerf::transport {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr milliseconds kCheckInterval(250);
constexpr milliseconds kPollInterval(25);
constexpr milliseconds kInitialBackoff(100);
// A refused connection costs a server nothing, but a failed acquire may cost it a compile.
constexpr seconds kMaxConnectBackoff(2);
constexpr seconds kMaxAcquireBackoff(30);
// A server that is stopping ends each lease as it grants it, so a grant alone resets no back-off.
constexpr seconds kStableAfter(10);

// The attempts to get one lease back. None waits, so a slow compile holds up no other lease. Only
// the keeper's thread calls these.
class Renewal {
 public:
  explicit Renewal(std::shared_ptr<Lease> lease) : lease_(std::move(lease)) {}

  const Lease& lease() const { return *lease_; }
  bool in_flight() const { return call_ != nullptr; }
  // When to start the next attempt.
  Clock::time_point due() const { return due_.value_or(Clock::time_point::max()); }

  // Notices that the lease was lost, or that an attempt has ended. Throws if that one failed.
  void Poll() {
    if (lease_->CheckHeld()) {
      call_.reset();  // A run was first.
      due_.reset();
    } else if (call_) {
      if (const std::optional<std::string> response = call_->TryReceive()) {
        lease_->FinishAcquire(std::move(call_), *response);
        granted_ = Clock::now();
      }
    } else if (!due_) {
      if (Clock::now() - granted_ >= kStableAfter) backoff_.Reset();
      Reschedule();
    }
  }

  void Start(const std::shared_ptr<Connection>& connection) {
    due_.reset();
    if (!lease_->CheckHeld()) call_ = lease_->StartAcquire(connection);
  }

  void Reschedule() {
    call_.reset();
    due_ = Clock::now() + backoff_.Next();
  }

 private:
  const std::shared_ptr<Lease> lease_;
  std::unique_ptr<Call> call_;
  std::optional<Clock::time_point> due_;
  Clock::time_point granted_ = Clock::now();
  Backoff backoff_{kInitialBackoff, kMaxAcquireBackoff};
};

// The leases on one server, and the thread that renews them. Connecting can take long, so servers
// do not share one. A renewal may own a call, so none is destroyed under the lock.
class Keeper {
 public:
  explicit Keeper(Settings settings) : settings_(std::move(settings)) {}

  // Puts `renewal` in place of the lease's, and returns that. Either may be null.
  static std::shared_ptr<Renewal> Exchange(const Lease& lease, std::shared_ptr<Renewal> renewal)
      KERF_REQUIRES(lease_mutex) {
    auto keeper = std::ranges::find(All(), lease.settings(), &Keeper::settings_);
    if (keeper == All().end()) {
      if (!renewal) return nullptr;
      keeper = Start(lease.settings());
    }
    if (renewal) return std::exchange(keeper->renewals_[&lease], std::move(renewal));
    auto removed = keeper->renewals_.extract(&lease);
    return removed ? std::move(removed.mapped()) : nullptr;
  }

  // The threads are gone, in the middle of whatever they did, so their state is never destroyed.
  static void AbandonAllAfterFork() KERF_EXCLUDES(lease_mutex) {
    const MutexLock lock(lease_mutex);
    static auto* const abandoned = new List;
    abandoned->splice(abandoned->end(), All());
  }

 private:
  using List = std::list<Keeper>;

  static List& All() KERF_REQUIRES(lease_mutex) {
    static auto* const all = new List;
    return *all;
  }

  static List::iterator Start(const Settings& settings) KERF_REQUIRES(lease_mutex) {
    List started;
    const auto keeper = started.emplace(started.end(), settings);
    StartBackgroundThread("kerf-leases", [keeper] { keeper->Run(); });
    All().splice(All().end(), started);
    return keeper;
  }

  void Run() KERF_EXCLUDES(lease_mutex) {
    while (!EraseIfIdle()) {
      Clock::time_point next = Clock::now() + kCheckInterval;
      try {
        next = std::min(next, Step());
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // The host is out of memory or threads, which may pass.
      }
      std::this_thread::sleep_until(next);
    }
  }

  // Destroys this if it has no leases.
  bool EraseIfIdle() KERF_EXCLUDES(lease_mutex) {
    const MutexLock lock(lease_mutex);
    if (!renewals_.empty()) return false;
    All().remove_if([this](const Keeper& keeper) { return &keeper == this; });
    return true;
  }

  // Returns when there is more to do.
  Clock::time_point Step() KERF_EXCLUDES(lease_mutex) {
    Clock::time_point due = Clock::time_point::max();
    bool in_flight = false;
    for (const auto& renewal : Snapshot()) {
      try {
        renewal->Poll();
      } catch (const RpcError& error) {
        OnFailure(*renewal, error);
      }
      due = std::min(due, renewal->due());
      in_flight |= renewal->in_flight();
    }
    due = std::max(due, next_connect_);
    if (due > Clock::now()) return in_flight ? std::min(due, Clock::now() + kPollInterval) : due;
    StartDueRenewals();
    return Clock::now() + kPollInterval;
  }

  // With one attempt to connect for all of them.
  void StartDueRenewals() KERF_EXCLUDES(lease_mutex) {
    next_connect_ = Clock::now() + connect_backoff_.Next();
    std::shared_ptr<Connection> connection;
    try {
      connection = SharedConnection(settings_);
    } catch (const RpcError& error) {
      if (IsTransient(error)) return;
      for (const auto& renewal : Snapshot()) {
        if (renewal->due() <= Clock::now()) OnFailure(*renewal, error);
      }
      return;
    }
    connect_backoff_.Reset();
    next_connect_ = {};
    int started = 0;
    for (const auto& renewal : Snapshot()) {
      try {
        if (renewal->due() > Clock::now()) continue;
        // Until the server's settings are read, it counts as allowing 100 streams.
        connection->PollIfIdle();
        if (!connection->IsUsable()) {
          if (started > 0) return;  // The next step takes another connection.
          throw RpcError(Code::kUnavailable, "it takes no calls");
        }
        renewal->Start(connection);
        ++started;
      } catch (const RpcError& error) {
        OnFailure(*renewal, error);
      }
    }
  }

  // The caller shares `renewal`.
  void OnFailure(Renewal& renewal, const RpcError& error) KERF_EXCLUDES(lease_mutex) {
    if (IsTransient(error)) {
      renewal.Reschedule();
      return;
    }
    const MutexLock lock(lease_mutex);
    // A run may have put a newer one there.
    const auto found = renewals_.find(&renewal.lease());
    if (found != renewals_.end() && found->second.get() == &renewal) renewals_.erase(found);
  }

  std::vector<std::shared_ptr<Renewal>> Snapshot() const KERF_EXCLUDES(lease_mutex) {
    const MutexLock lock(lease_mutex);
    std::vector<std::shared_ptr<Renewal>> renewals;
    renewals.reserve(renewals_.size());
    for (const auto& [lease, renewal] : renewals_) renewals.push_back(renewal);
    return renewals;
  }

  const Settings settings_;
  std::map<const Lease*, std::shared_ptr<Renewal>> renewals_ KERF_GUARDED_BY(lease_mutex);
  Backoff connect_backoff_{kInitialBackoff, kMaxConnectBackoff};
  Clock::time_point next_connect_;
};

}  // namespace

bool IsTransient(const RpcError& error) {
  switch (error.code()) {
    case Code::kUnavailable:
    case Code::kCancelled:
    case Code::kKeepaliveTimeout:
    case Code::kDeadlineExceeded:
    case Code::kResourceExhausted:
    case Code::kAborted:
      return true;
    default:
      return false;
  }
}

void KeepLease(const std::shared_ptr<Lease>& lease) {
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork(nullptr, nullptr, Keeper::AbandonAllAfterFork);
  auto renewal = std::make_shared<Renewal>(lease);
  const MutexLock lock(lease_mutex);
  renewal = Keeper::Exchange(*lease, renewal);
}

void StopKeepingLease(const Lease& lease) {
  std::shared_ptr<Renewal> stopped;
  const MutexLock lock(lease_mutex);
  stopped = Keeper::Exchange(lease, nullptr);
}

}  // namespace kerf::transport
