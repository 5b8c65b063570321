#include "server/daemon/takeover.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstddef>
#include <cstring>

#include "base/address.h"
#include "base/parallel.h"
#include "base/status.h"
#include "kerf/takeover/v1/takeover.pb.h"
#include "server/common/log.h"
#include "server/tenant/target.h"

namespace kerf::takeover {
namespace {

constexpr uint32_t kFormat = 1;
// Linux's limit for one message.
constexpr size_t kMostSockets = 253;
// For each step that takes the other side no work.
constexpr timeval kPatience{.tv_sec = 10};

SocketAddress MeetingPlace(const Service& service, const std::string& address) {
  std::error_code error;
  const std::string store = std::filesystem::weakly_canonical(service.store_folder(), error);
  const std::string name = '\0' + ("kerfd-" + Digest::Of(store + '\0' + address).hex());
  SocketAddress place{.size =
                          static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size())};
  place.storage.ss_family = AF_UNIX;
  name.copy(reinterpret_cast<sockaddr_un*>(&place.storage)->sun_path, name.size());
  return place;
}

// An abstract socket has no permissions of its own.
absl::Status Admit(int connection) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
    return absl::PermissionDeniedError("the other process is another user's");
  for (const int direction : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(connection, SOL_SOCKET, direction, &kPatience, sizeof(kPatience));
  return absl::OkStatus();
}

// One byte, with room for descriptors. worker/channel.h will not do: it may change with each build.
struct Carrier {
  Carrier() = default;
  Carrier(const Carrier&) = delete;
  Carrier& operator=(const Carrier&) = delete;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMostSockets * sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
};

absl::Status SendOffer(int connection, std::span<const int> sockets, std::string_view offer) {
  if (sockets.size() > kMostSockets) return Invalid("there are over %d sockets", kMostSockets);
  Carrier carrier;
  carrier.message.msg_controllen = CMSG_SPACE(sockets.size_bytes());
  cmsghdr* header = CMSG_FIRSTHDR(&carrier.message);
  header->cmsg_len = CMSG_LEN(sockets.size_bytes());
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), sockets.data(), sockets.size_bytes());
  if (sendmsg(connection, &carrier.message, MSG_NOSIGNAL) != 1 ||
      send(connection, offer.data(), offer.size(), MSG_NOSIGNAL) != std::ssize(offer))
    return absl::UnavailableError("the new kerfd did not take the sockets");
  return absl::OkStatus();
}

// The offer's size comes first, in four bytes of this machine's order.
std::string Framed(const v1::Offer& offer) {
  const auto size = static_cast<uint32_t>(offer.ByteSizeLong());
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) +
         offer.SerializeAsString();
}

absl::StatusOr<v1::Offer> ReceiveOffer(int connection, std::vector<FileDescriptor>& sockets) {
  const auto silent = [] {
    return absl::UnavailableError("it gave no sockets; another may be taking over from it");
  };
  Carrier carrier;
  if (recvmsg(connection, &carrier.message, MSG_CMSG_CLOEXEC) != 1) return silent();
  if (const cmsghdr* header = CMSG_FIRSTHDR(&carrier.message)) {
    std::vector<int> numbers((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(numbers.data(), CMSG_DATA(header), numbers.size() * sizeof(int));
    for (const int number : numbers) sockets.emplace_back(number);
  }
  uint32_t size = 0;
  if (recv(connection, &size, sizeof(size), MSG_WAITALL) != sizeof(size)) return silent();
  std::string bytes(size, '\0');
  v1::Offer offer;
  if (recv(connection, bytes.data(), size, MSG_WAITALL) != size || !offer.ParseFromString(bytes))
    return silent();
  if (offer.format() != kFormat)
    return absl::FailedPreconditionError("it is of a release that this one cannot follow");
  return offer;
}

void ListLoadedGraphs(Tenant& tenant, v1::Offer& offer) {
  for (const auto& history : tenant.names().Histories()) {
    if (history->records().empty()) continue;
    std::vector<Target> targets = VersionsOf(tenant, {history->model_id(), Payload::kWhole});
    for (const auto& [position, name] : history->names()) {
      for (const auto* entries : {&name.versions, &name.by_id}) {
        for (const Record::Entry& entry : *entries)
          targets.push_back(Target::OfPartition(entry.version));
      }
    }
    for (const Target& target : targets) {
      if (!tenant.loader().StateOf(*target.version).loaded) continue;
      v1::Offer::Graph& graph = *offer.add_graphs();
      graph.set_tenant(tenant.name());
      graph.set_name(target.name.ToString());
      graph.set_version(target.version_id);
    }
  }
}

}  // namespace

absl::StatusOr<Outgoing> Outgoing::Listen(const Service& service, const std::string& address) {
  Outgoing outgoing;
  outgoing.listener_ =
      FileDescriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const SocketAddress place = MeetingPlace(service, address);
  if (bind(outgoing.socket(), place.get(), place.size) != 0 || listen(outgoing.socket(), 1) != 0)
    return absl::ErrnoToStatus(errno, "no kerfd will be able to take over from this one");
  return outgoing;
}

absl::StatusOr<bool> Outgoing::Proceed(Service& service, const Addresses& flags,
                                       const Listeners& listeners) {
  if (has_successor()) {
    if (char byte = 0; recv(successor_.get(), &byte, 1, 0) == 1) {
      listener_.Close();
      return true;
    }
    successor_.Close();
    return absl::AbortedError("the new kerfd ended before it served");
  }
  FileDescriptor connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (connection.get() < 0) return false;
  KERF_RETURN_IF_ERROR(Admit(connection.get()));
  v1::Offer offer;
  offer.set_format(kFormat);
  std::vector<int> sockets;
  for (const auto& [role, listener] : listeners) {
    v1::Offer::Listener& offered = *offer.add_listeners();
    offered.set_role(role);
    offered.set_flag(flags.at(role));
    offered.set_address(listener.address);
    offered.set_sockets(listener.sockets.size());
    offered.set_activated(listener.is_activated);
    for (const FileDescriptor& socket : listener.sockets) sockets.push_back(socket.get());
  }
  for (Tenant* tenant : service.Tenants()) ListLoadedGraphs(*tenant, offer);
  KERF_RETURN_IF_ERROR(SendOffer(connection.get(), sockets, Framed(offer)));
  successor_ = std::move(connection);
  return false;
}

absl::StatusOr<std::optional<Incoming>> Incoming::Connect(const Service& service,
                                                          const Addresses& flags,
                                                          Listeners& listeners) {
  Incoming incoming;
  incoming.connection_ = FileDescriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int connection = incoming.connection_.get();
  const SocketAddress place = MeetingPlace(service, flags.at(role::kGrpc));
  if (connect(connection, place.get(), place.size) != 0) return std::nullopt;
  KERF_RETURN_IF_ERROR(Admit(connection));
  std::vector<FileDescriptor> sockets;
  KERF_ASSIGN_OR_RETURN(const v1::Offer offer, ReceiveOffer(connection, sockets));
  size_t next = 0;
  for (const v1::Offer::Listener& offered : offer.listeners()) {
    if (offered.sockets() > sockets.size() - next)
      return absl::ResourceExhaustedError("not all of its sockets have arrived");
    Listener listener{.address = offered.address(), .is_activated = offered.activated()};
    while (listener.sockets.size() < offered.sockets())
      listener.sockets.push_back(std::move(sockets[next++]));
    const auto flag = flags.find(offered.role());
    if (flag != flags.end() &&
        (flag->second == offered.flag() || flag->second == offered.address()))
      listeners.try_emplace(offered.role(), std::move(listener));
  }
  for (const v1::Offer::Graph& graph : offer.graphs())
    incoming.graphs_.push_back({graph.tenant(), graph.name(), graph.version()});
  return incoming;
}

void Incoming::LoadGraphs(Service& service) const {
  const auto load = [&service](const Graph& graph) {
    Tenant& tenant = service.TenantNamed(graph.tenant);
    KERF_ASSIGN_OR_RETURN(const Target target,
                          FindTarget(tenant, graph.name, graph.version, nullptr));
    return tenant.loader().Load(target.version, nullptr);
  };
  const auto load_or_log = [&load](const Graph& graph) {
    if (const absl::Status status = load(graph); !status.ok())
      Log("preload_failed", {{"model", graph.name}, {"error", Describe(status)}});
    return absl::OkStatus();
  };
  // The other cores are the running one's.
  InParallel(graphs_, load_or_log, std::max(1, UsableCpus() / 2)).IgnoreError();
}

void Incoming::Complete() const {
  char byte = 0;
  if (send(connection_.get(), &byte, 1, MSG_NOSIGNAL) == 1) recv(connection_.get(), &byte, 1, 0);
}

}  // namespace kerf::takeover
