#include "server/daemon/systemd.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/address.h"
#include "base/status.h"
#include "server/common/environment.h"

namespace kerf::systemd {
namespace {

constexpr int kFirstSocket = 3;

std::string TakeVariable(const char* name) {
  std::string value = FromEnvironment(name);
  unsetenv(name);  // NOLINT(concurrency-mt-unsafe): there is one thread yet.
  return value;
}

bool IsLocal(const std::string& address) {
  return std::ranges::all_of(Resolve(address), &SocketAddress::is_local);
}

}  // namespace

absl::StatusOr<Listeners> TakeSockets() {
  const bool are_ours = TakeVariable("LISTEN_PID") == std::to_string(getpid());
  std::vector<std::string> names = absl::StrSplit(TakeVariable("LISTEN_FDNAMES"), ':');
  uint32_t count = 0;
  Listeners listeners;
  if (!absl::SimpleAtoi(TakeVariable("LISTEN_FDS"), &count) || !are_ours) return listeners;
  for (uint32_t i = 0; i < count; ++i) {
    const int socket = kFirstSocket + static_cast<int>(i);
    const absl::StatusOr<std::string> address = AddressOfListening(socket);
    if (!address.ok())
      return Within(absl::StrCat("descriptor ", socket, " from systemd"), address.status());
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    fcntl(socket, F_SETFL, O_NONBLOCK);
    const bool is_named = i < names.size() && (names[i] == role::kRest || names[i] == role::kHttp);
    Listener& listener = listeners[is_named ? names[i] : role::kGrpc];
    listener.sockets.emplace_back(socket);
    listener.is_activated = true;
    // The one that it goes by is the one that is checked for TLS.
    if (listener.address.empty() || !IsLocal(*address)) listener.address = *address;
  }
  return listeners;
}

void Notify(std::string_view state) {
  std::string path = FromEnvironment("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() > sizeof(address.sun_path)) return;
  if (path[0] == '@') path[0] = '\0';
  path.copy(address.sun_path, path.size());
  const FileDescriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sendto(sender.get(), state.data(), state.size(), MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + path.size());
}

}  // namespace kerf::systemd
