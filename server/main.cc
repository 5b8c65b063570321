// kerfd

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <iostream>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "core/base/address.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "server/http.h"
#include "server/log.h"
#include "server/rpc/rpc_server.h"
#include "server/service.h"

namespace kerf {
namespace {

struct Flags {
  std::string listen{kDefaultAddress};
  std::string http = "127.0.0.1:7451";
  bool insecure = false;
  ServiceOptions service;
};

absl::Status CheckListenAddress(const Flags& flags) {
  const std::vector<SocketAddress> resolved = Resolve(flags.listen);
  if (resolved.empty()) {
    return Invalid("--listen %s is not unix:PATH or a HOST:PORT that resolves",
                   Quote(flags.listen));
  }
  if (flags.insecure || std::ranges::all_of(resolved, &SocketAddress::is_local)) {
    return absl::OkStatus();
  }
  return Invalid(
      "other machines could reach %s, and kerfd neither encrypts nor authenticates calls; add "
      "--insecure if the network is trusted",
      Quote(flags.listen));
}

absl::Status Serve(const Flags& flags) {
  // Blocked before any thread starts, so that only sigwait below receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);

  KERF_RETURN_IF_ERROR(CheckListenAddress(flags));
  KERF_ASSIGN_OR_RETURN(const auto service, Service::Open(flags.service));
  KERF_ASSIGN_OR_RETURN(const auto http,
                        HttpServer::Start(flags.http, {[&] { return service->RenderMetrics(); },
                                                       [&] { return service->ready.load(); }}));
  KERF_RETURN_IF_ERROR(service->catalog.Restore());
  KERF_ASSIGN_OR_RETURN(const auto rpc, RpcServer::Start(*service, flags.listen));
  Log("listening", {{"grpc", rpc->address()}, {"http", http->address()}});
  int received = 0;
  sigwait(&stop_signals, &received);
  Log("stopping", {{"signal", received == SIGINT ? "SIGINT" : "SIGTERM"}});
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Compiles the partitions of nets once, and runs them for every process that asks.",
               "kerfd");
  app.set_version_flag("--version", "kerfd " KERF_VERSION);
  app.add_option("--listen", flags.listen, "Where to serve gRPC: HOST:PORT or unix:PATH")
      ->type_name("ADDR")
      ->capture_default_str();
  app.add_option("--http", flags.http, "Where to serve /metrics, /healthz and /readyz")
      ->type_name("ADDR")
      ->capture_default_str();
  app.add_option("--store", flags.service.store,
                 "Where to keep weights and names (default: $XDG_DATA_HOME/kerf)")
      ->type_name("DIR");
  app.add_option("--config", flags.service.config, "A JSON file that lists the backends")
      ->type_name("FILE");
  app.add_flag("--insecure", flags.insecure, "Allow a --listen address beyond this machine");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  // gRPC would log each failure that we then report ourselves.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  const absl::Status status = Serve(flags);
  if (status.ok()) return 0;
  std::cerr << "kerfd: " << status.message() << '\n';
  return 1;
}

}  // namespace
}  // namespace kerf

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can get here.
int main(int argc, char** argv) { return kerf::Main(argc, argv); }
