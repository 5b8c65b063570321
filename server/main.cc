// kerfd

#include <malloc.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "base/address.h"
#include "base/openssl.h"
#include "server/daemon/daemon.h"

namespace kerf {
namespace {

// Each lease and each call to a worker takes a descriptor.
void RaiseFileLimit() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

absl::Status Serve(const DaemonOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  RaiseFileLimit();
  // By default each of many threads would keep free memory of its own.
  mallopt(M_ARENA_MAX, UsableCpus());  // NOLINT(concurrency-mt-unsafe): there is one thread yet.
  return RunDaemon(options);
}

int Main(int argc, char** argv) {
  KeepOpenSslAtExit();
  DaemonOptions flags{
      .addresses = {{role::kGrpc, std::string(kDefaultAddress)}, {role::kHttp, "127.0.0.1:7451"}},
      .command = {argv, argv + argc}};
  CLI::App app("Compiles the partitions of nets once, and runs them for every process that asks.",
               "kerfd");
  app.footer(
      "Examples:\n"
      "  kerfd --listen unix:/run/kerf/kerfd.sock --store /var/lib/kerf\n"
      "  kerfd --listen 0.0.0.0:7450 --tls-cert cert.pem --tls-key key.pem --remote-store "
      "s3://models/kerf");
  app.set_version_flag("--version", "kerfd " KERF_VERSION);
  app.add_option("--listen", flags.addresses[role::kGrpc],
                 "Where to serve gRPC: HOST:PORT or unix:PATH")
      ->type_name("ADDR")
      ->capture_default_str();
  app.add_option("--rest", flags.addresses[role::kRest],
                 "Where to serve the Open Inference Protocol over HTTP, under /v2")
      ->type_name("ADDR");
  app.add_option("--http", flags.addresses[role::kHttp],
                 "Where to serve /metrics, /healthz and /readyz")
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
  app.add_flag("--take-over", flags.take_over,
               "Replace the kerfd that has the same --store and --listen, with no gap");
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
