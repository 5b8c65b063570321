#include "server/daemon/daemon.h"

#include <poll.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <future>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"
#include "server/daemon/systemd.h"
#include "server/daemon/takeover.h"
#include "server/rest/rest_server.h"
#include "server/rpc/acceptor.h"
#include "server/rpc/http.h"

namespace kerf {
namespace {

constexpr int kSuccessorCheckMilliseconds = 100;

std::string FlagOf(const std::string& role) {
  return role == role::kGrpc ? "--listen" : "--" + role;
}

absl::Status CheckAddress(const DaemonOptions& options, const std::string& role,
                          const std::string& address) {
  const std::vector<SocketAddress> resolved = Resolve(address);
  if (resolved.empty())
    return Invalid("%s %s is not unix:PATH or a HOST:PORT that resolves", FlagOf(role),
                   Quote(address));
  if (role == role::kHttp && IsUnixAddress(address))
    return Invalid("--http %s is not a HOST:PORT that resolves", Quote(address));
  if (options.insecure || !options.tls.certificate.empty() ||
      std::ranges::all_of(resolved, &SocketAddress::is_local))
    return absl::OkStatus();
  return Invalid(
      "other machines could reach %s; give --tls-cert and --tls-key, or --insecure if the network "
      "is trusted",
      Quote(address));
}

// A listener that is there already stands in for its flag.
absl::Status CheckAddresses(const DaemonOptions& options, const Listeners& listeners) {
  for (const auto& [role, flag] : options.addresses) {
    const std::string& address = listeners.contains(role) ? listeners.at(role).address : flag;
    if (role != role::kRest || !address.empty())
      KERF_RETURN_IF_ERROR(CheckAddress(options, role, address));
  }
  return absl::OkStatus();
}

// Blocks them in this thread, and so in all later ones.
absl::StatusOr<FileDescriptor> CatchSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGUSR2}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  FileDescriptor caught(signalfd(-1, &signals, SFD_CLOEXEC));
  if (caught.get() < 0) return absl::ErrnoToStatus(errno, "cannot catch signals");
  return caught;
}

void LogTakeoverFailure(const absl::Status& status) {
  Log("take_over_failed", {{"error", std::string(status.message())}});
}

class Daemon {
 public:
  Daemon(const DaemonOptions& options, Listeners activated)
      : options_(options), listeners_(std::move(activated)) {}

  absl::Status Start() {
    KERF_RETURN_IF_ERROR(CheckAddresses(options_, listeners_));
    KERF_ASSIGN_OR_RETURN(service_, Service::Open(options_.service));
    KERF_ASSIGN_OR_RETURN(const std::optional<takeover::Incoming> incoming, FindPredecessor());
    KERF_RETURN_IF_ERROR(OpenListeners());
    KERF_RETURN_IF_ERROR(StartServers());
    const absl::Status ready = service_->CheckReady();
    if (!ready.ok() && incoming) return Within("cannot take over", ready);
    if (!ready.ok()) Log("not_ready", {{"error", std::string(ready.message())}});
    if (incoming) incoming->LoadGraphs(*service_);
    KERF_RETURN_IF_ERROR(StartAccepting());
    // First, or systemd would take the end of the old process for that of the service.
    systemd::Notify(absl::StrCat("MAINPID=", getpid(), "\nREADY=1"));
    if (incoming) incoming->Complete();
    AwaitSuccessors();
    Log("listening", {{"grpc", AddressOf(role::kGrpc)},
                      {"rest", AddressOf(role::kRest)},
                      {"http", AddressOf(role::kHttp)}});
    return absl::OkStatus();
  }

  void ServeUntilStopped(int signals) {
    while (service_->phase == Service::Phase::kServing) {
      std::array<pollfd, 2> watched{
          {{signals, POLLIN}, {outgoing_ ? outgoing_->socket() : -1, POLLIN}}};
      poll(watched.data(), watched.size(), successor_ == 0 ? -1 : kSuccessorCheckMilliseconds);
      if (watched[1].revents != 0) {
        ProceedWithTakeover();
      } else if (watched[0].revents != 0) {
        OnSignal(signals);
      }
      ReapSuccessor();
    }
  }

  // Probes get their answer to the end, unless the new process gives it.
  void Drain() {
    const auto since = std::chrono::steady_clock::now();
    const bool is_replaced = outgoing_ && outgoing_->has_successor();
    for (const char* role : {role::kGrpc, role::kRest, role::kHttp}) {
      if (!listeners_.contains(role) || (role == std::string_view(role::kHttp) && !is_replaced))
        continue;
      acceptors_.erase(role);
      if (!is_replaced) listeners_.at(role).Unlink();
      listeners_.erase(role);
    }
    outgoing_.reset();
    const std::future<void> rest = std::async(std::launch::async, [&] {
      if (rest_) rest_->Drain(since);
    });
    rpc_->Drain(since);
    rest.wait();
  }

 private:
  std::string AddressOf(const char* role) const {
    return listeners_.contains(role) ? listeners_.at(role).address : "";
  }

  absl::StatusOr<std::optional<takeover::Incoming>> FindPredecessor() {
    if (!options_.take_over) return std::nullopt;
    auto incoming = takeover::Incoming::Connect(*service_, options_.addresses, listeners_);
    if (!incoming.ok()) return Within("cannot take over from the running kerfd", incoming.status());
    // systemd's sockets are not those of the flags.
    KERF_RETURN_IF_ERROR(CheckAddresses(options_, listeners_));
    return incoming;
  }

  absl::Status OpenListeners() {
    for (const auto& [role, address] : options_.addresses) {
      if (listeners_.contains(role) || address.empty()) continue;
      KERF_ASSIGN_OR_RETURN(Listener listener, Listener::Open(address, FlagOf(role)));
      listeners_.emplace(role, std::move(listener));
    }
    return absl::OkStatus();
  }

  absl::Status StartServers() {
    KERF_ASSIGN_OR_RETURN(http_, HttpServer::Start({[this] { return service_->RenderMetrics(); },
                                                    [this] { return service_->CheckReady(); }}));
    if (listeners_.contains(role::kRest)) {
      KERF_ASSIGN_OR_RETURN(rest_, RestServer::Start(*service_, options_.tls));
    }
    KERF_ASSIGN_OR_RETURN(rpc_, RpcServer::Start(*service_, options_.tls));
    return absl::OkStatus();
  }

  absl::Status StartAccepting() {
    const std::map<std::string, Acceptor::Adopt> servers = {
        {role::kGrpc,
         [this](FileDescriptor connection, const SocketAddress& /*peer*/) {
           rpc_->Adopt(std::move(connection));
         }},
        {role::kRest, std::bind_front(&RestServer::Adopt, rest_.get())},
        {role::kHttp, std::bind_front(&HttpServer::Adopt, http_.get())}};
    for (const auto& [role, listener] : listeners_) {
      KERF_ASSIGN_OR_RETURN(acceptors_[role], Acceptor::Start(listener, servers.at(role)));
    }
    return absl::OkStatus();
  }

  // The gRPC address by which a successor finds this process. Several may ask for port 0.
  std::string AddressForSuccessors() const {
    const Listener& listener = listeners_.at(role::kGrpc);
    return listener.is_activated ? options_.addresses.at(role::kGrpc) : listener.address;
  }

  void AwaitSuccessors() {
    auto outgoing = takeover::Outgoing::Listen(*service_, AddressForSuccessors());
    if (outgoing.ok()) {
      outgoing_ = *std::move(outgoing);
    } else {
      LogTakeoverFailure(outgoing.status());
    }
  }

  void ProceedWithTakeover() {
    if (!outgoing_) return;
    const absl::StatusOr<bool> is_done =
        outgoing_->Proceed(*service_, options_.addresses, listeners_);
    if (!is_done.ok()) LogTakeoverFailure(is_done.status());
    if (!is_done.value_or(false)) return;
    service_->phase = Service::Phase::kReplaced;
    Log("stopping", {{"cause", "another kerfd has taken over"}});
  }

  void OnSignal(int signals) {
    signalfd_siginfo caught{};
    if (read(signals, &caught, sizeof(caught)) != sizeof(caught)) return;
    if (caught.ssi_signo == SIGUSR2) {
      if (const absl::Status started = StartSuccessor(); !started.ok()) LogTakeoverFailure(started);
      return;
    }
    service_->phase = Service::Phase::kStopping;
    systemd::Notify("STOPPING=1");
    Log("stopping", {{"signal", caught.ssi_signo == SIGINT ? "SIGINT" : "SIGTERM"}});
  }

  // By the name that this process was started with, which may lead to a new release by now.
  absl::Status StartSuccessor() {
    if (successor_ != 0) return absl::FailedPreconditionError("a new kerfd is starting already");
    if (getpid() == 1)
      return absl::FailedPreconditionError("the container would end with this process");
    if (AddressForSuccessors() != options_.addresses.at(role::kGrpc))
      return absl::FailedPreconditionError("with port 0, a new kerfd would get another port");
    std::vector<std::string> command = options_.command;
    if (!options_.take_over) command.emplace_back("--take-over");
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(),
                           [](std::string& word) { return word.data(); });
    pid_t pid = 0;
    const int error = posix_spawnp(&pid, arguments[0], nullptr, nullptr, arguments.data(), environ);
    if (error != 0) return absl::ErrnoToStatus(error, "cannot start " + Quote(command[0]));
    successor_ = pid;
    return absl::OkStatus();
  }

  void ReapSuccessor() {
    if (successor_ == 0 || waitpid(successor_, nullptr, WNOHANG) == 0) return;
    successor_ = 0;
    LogTakeoverFailure(absl::AbortedError("the new kerfd has exited"));
  }

  // Each uses only those above it.
  const DaemonOptions& options_;
  Listeners listeners_;
  std::unique_ptr<Service> service_;
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<RestServer> rest_;
  std::unique_ptr<RpcServer> rpc_;
  std::map<std::string, std::unique_ptr<Acceptor>> acceptors_;
  std::optional<takeover::Outgoing> outgoing_;
  // The process that SIGUSR2 has started, or 0.
  pid_t successor_ = 0;
};

}  // namespace

absl::Status RunDaemon(const DaemonOptions& options) {
  KERF_ASSIGN_OR_RETURN(Listeners activated, systemd::TakeSockets());
  KERF_ASSIGN_OR_RETURN(const FileDescriptor signals, CatchSignals());
  Daemon daemon(options, std::move(activated));
  KERF_RETURN_IF_ERROR(daemon.Start());
  daemon.ServeUntilStopped(signals.get());
  daemon.Drain();
  return absl::OkStatus();
}

}  // namespace kerf
