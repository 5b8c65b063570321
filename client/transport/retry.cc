#include "client/transport/retry.h"

#include <algorithm>
#include <thread>

#include "base/text.h"
#include "client/transport/backoff.h"
#include "client/transport/rpc_error.h"

namespace kerf::transport {

void Retry(const Settings& settings, const std::function<void()>& attempt, Deadline latest) {
  using Clock = std::chrono::steady_clock;
  auto deadline = Clock::time_point::max();
  Backoff backoff(std::chrono::milliseconds(10), std::chrono::seconds(1));
  while (true) {
    try {
      attempt();
      return;
    } catch (const RpcError& error) {
      const bool away = error.code() == Code::kUnavailable || error.code() == Code::kCancelled;
      if (!away && error.code() != Code::kKeepaliveTimeout) throw;
      deadline = std::min(deadline, Clock::now() + settings.timeout);
      if (!away || Clock::now() >= deadline) {
        if (error.from_server() && error.code() == Code::kUnavailable) throw;
        throw RpcError(Code::kUnavailable,
                       "cannot reach kerfd at " + Printable(settings.address) + ": " +
                           error.what() +
                           "; start kerfd, or check KERF_SERVER and the KERF_TLS variables");
      }
    }
    std::this_thread::sleep_until(std::min({latest, deadline, Clock::now() + backoff.Next()}));
    if (Clock::now() >= latest) throw DeadlinePassed();
  }
}

}  // namespace kerf::transport
