// kerfd

#include <malloc.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <iostream>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "base/address.h"
#include "base/status.h"
#include "base/text.h"
#include "server/common/log.h"
#include "server/rest/rest_server.h"
#include "server/rpc/http.h"
#include "server/rpc/rpc_server.h"
#include "server/service.h"

namespace kerf {
namespace {

struct Flags {
  std::string listen{kDefaultAddress};
  std::string http = "127.0.0.1:7451";
  std::string rest;
  bool insecure = false;
  TlsFiles tls;
  ServiceOptions service;
};

absl::Status CheckAddress(const Flags& flags, std::string_view flag, const std::string& address) {
  const std::vector<SocketAddress> resolved = Resolve(address);
  if (resolved.empty())
    return Invalid("%s %s is not unix:PATH or a HOST:PORT that resolves", flag, Quote(address));
  if (flags.insecure || !flags.tls.certificate.empty() ||
      std::ranges::all_of(resolved, &SocketAddress::is_local))
    return absl::OkStatus();
  return Invalid(
      "other machines could reach %s; give --tls-cert and --tls-key, or --insecure if the network "
      "is trusted",
      Quote(address));
}

// Each lease and each call to a worker takes a descriptor.
void RaiseFileLimit() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

absl::Status Serve(const Flags& flags) {
  // Blocked before any thread starts, so that only sigwait below receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  RaiseFileLimit();
  // By default each of many threads would keep free memory of its own.
  mallopt(M_ARENA_MAX, UsableCpus());  // NOLINT(concurrency-mt-unsafe): there is one thread yet.

  KERF_RETURN_IF_ERROR(CheckAddress(flags, "--listen", flags.listen));
  KERF_RETURN_IF_ERROR(CheckAddress(flags, "--http", flags.http));
  if (!flags.rest.empty()) KERF_RETURN_IF_ERROR(CheckAddress(flags, "--rest", flags.rest));
  KERF_ASSIGN_OR_RETURN(const auto service, Service::Open(flags.service));
  KERF_ASSIGN_OR_RETURN(const auto http,
                        HttpServer::Start(flags.http, {[&] { return service->RenderMetrics(); },
                                                       [&] { return service->ready.load(); }}));
  std::unique_ptr<RestServer> rest;
  if (!flags.rest.empty()) {
    KERF_ASSIGN_OR_RETURN(rest, RestServer::Start(*service, flags.rest, flags.tls));
  }
  KERF_ASSIGN_OR_RETURN(const auto rpc, RpcServer::Start(*service, flags.listen, flags.tls));
  Log("listening",
      {{"grpc", rpc->address()}, {"rest", rest ? rest->address() : ""}, {"http", http->address()}});
  int received = 0;
  sigwait(&stop_signals, &received);
  Log("stopping", {{"signal", received == SIGINT ? "SIGINT" : "SIGTERM"}});
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Flags flags;
  CLI::App app("Compiles the partitions of nets once, and runs them for every process that asks.",
               "kerfd");
  app.footer(
      "Examples:\n"
      "  kerfd --listen unix:/run/kerf/kerfd.sock --store /var/lib/kerf\n"
      "  kerfd --listen 0.0.0.0:7450 --tls-cert cert.pem --tls-key key.pem --remote-store "
      "s3://models/kerf");
  app.set_version_flag("--version", "kerfd " KERF_VERSION);
  app.add_option("--listen", flags.listen, "Where to serve gRPC: HOST:PORT or unix:PATH")
      ->type_name("ADDR")
      ->capture_default_str();
  app.add_option("--rest", flags.rest,
                 "Where to serve the Open Inference Protocol over HTTP, under /v2")
      ->type_name("ADDR");
  app.add_option("--http", flags.http, "Where to serve /metrics, /healthz and /readyz")
      ->type_name("ADDR")
      ->capture_default_str();
  app.add_option("--store", flags.service.store,
                 "Where to keep weights, names and compiled graphs (default: $XDG_DATA_HOME/kerf)")
      ->type_name("DIR");
  CLI::Option* remote =
      app.add_option(
             "--remote-store", flags.service.remote_store,
             "A bucket that replicas share, as s3://BUCKET/PREFIX. --store is then its cache")
          ->type_name("URL");
  app.add_option("--remote-endpoint", flags.service.remote_endpoint,
                 "The bucket's server, unless it is Amazon S3: https://HOST:PORT")
      ->type_name("URL")
      ->needs(remote);
  app.add_option("--config", flags.service.config, "A JSON file of backends and limits")
      ->type_name("FILE");
  app.add_option("--tokens", flags.service.tokens, "A JSON file of the bearer tokens that may call")
      ->type_name("FILE");
  CLI::Option* certificate =
      app.add_option("--tls-cert", flags.tls.certificate,
                     "Serve gRPC and --rest over TLS, with this certificate chain")
          ->type_name("PEM");
  certificate->needs(app.add_option("--tls-key", flags.tls.key, "The certificate's private key")
                         ->type_name("PEM")
                         ->needs(certificate));
  app.add_option("--tls-client-ca", flags.tls.client_ca,
                 "Require client certificates that these authorities signed")
      ->type_name("PEM")
      ->needs(certificate);
  app.add_flag("--insecure", flags.insecure, "Allow addresses beyond this machine without TLS");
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
