#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/stopwatch.h"
#include "server/rpc/rpc_server.h"

struct gnutls_certificate_credentials_st;
struct gnutls_session_int;

namespace kerf::rest {

// What the TLS files held at one time. A connection keeps those that it started with.
class Credentials {
 public:
  struct Pem {
    std::string certificate;
    std::string key;
    std::string client_ca;

    bool operator==(const Pem&) const = default;
  };

  static absl::StatusOr<std::shared_ptr<const Credentials>> From(Pem pem);
  ~Credentials();
  Credentials(const Credentials&) = delete;
  Credentials& operator=(const Credentials&) = delete;

  const Pem& pem() const { return pem_; }
  // Before its handshake. They must outlive the session.
  void ApplyTo(gnutls_session_int* session) const;

 private:
  explicit Credentials(Pem pem) : pem_(std::move(pem)) {}

  const Pem pem_;
  gnutls_certificate_credentials_st* parsed_ = nullptr;
};

// Follows the TLS files, as gRPC does. Thread-safe.
class CredentialsWatcher {
 public:
  explicit CredentialsWatcher(TlsFiles files) : files_(std::move(files)) {}

  // Reads the files at most once a second. While they are not usable, the last that were stay.
  absl::StatusOr<std::shared_ptr<const Credentials>> Current() KERF_EXCLUDES(mutex_);

 private:
  absl::Status Reload() KERF_REQUIRES(mutex_);

  const TlsFiles files_;
  Mutex mutex_;
  std::shared_ptr<const Credentials> current_ KERF_GUARDED_BY(mutex_);
  Stopwatch since_read_ KERF_GUARDED_BY(mutex_);
};

}  // namespace kerf::rest
