#include "server/rest/tls.h"

#include <gnutls/gnutls.h>
#include <gnutls/x509.h>

#include "base/files.h"
#include "base/status.h"

namespace kerf::rest {
namespace {

gnutls_datum_t Borrow(const std::string& text) {
  return {reinterpret_cast<unsigned char*>(const_cast<char*>(text.data())),
          static_cast<unsigned>(text.size())};
}

absl::Status Check(int result) {
  return result >= 0 ? absl::OkStatus()
                     : Invalid("the TLS files are not usable: %s", gnutls_strerror(result));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Credentials>> Credentials::From(Pem pem) {
  std::shared_ptr<Credentials> credentials(new Credentials(std::move(pem)));
  KERF_RETURN_IF_ERROR(Check(gnutls_certificate_allocate_credentials(&credentials->parsed_)));
  const gnutls_datum_t certificate = Borrow(credentials->pem_.certificate);
  const gnutls_datum_t key = Borrow(credentials->pem_.key);
  const gnutls_datum_t client_ca = Borrow(credentials->pem_.client_ca);
  KERF_RETURN_IF_ERROR(Check(gnutls_certificate_set_x509_key_mem(credentials->parsed_, &certificate,
                                                                 &key, GNUTLS_X509_FMT_PEM)));
  if (client_ca.size > 0) {
    KERF_RETURN_IF_ERROR(Check(gnutls_certificate_set_x509_trust_mem(
        credentials->parsed_, &client_ca, GNUTLS_X509_FMT_PEM)));
  }
  return credentials;
}

Credentials::~Credentials() {
  if (parsed_ != nullptr) gnutls_certificate_free_credentials(parsed_);
}

void Credentials::ApplyTo(gnutls_session_t session) const {
  gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, parsed_);
  if (pem_.client_ca.empty()) return;
  // As in gRPC, a certificate that is only for servers does not let a client in.
  static gnutls_typed_vdata_st purpose{
      GNUTLS_DT_KEY_PURPOSE_OID,
      reinterpret_cast<unsigned char*>(const_cast<char*>(GNUTLS_KP_TLS_WWW_CLIENT))};
  gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUIRE);
  gnutls_session_set_verify_cert2(session, &purpose, 1, 0);
}

absl::StatusOr<std::shared_ptr<const Credentials>> CredentialsWatcher::Current() {
  const MutexLock lock(mutex_);
  if (current_ && since_read_.seconds() < 1) return current_;
  since_read_ = {};
  if (absl::Status reloaded = Reload(); !current_) return reloaded;
  return current_;
}

absl::Status CredentialsWatcher::Reload() {
  Credentials::Pem pem;
  KERF_ASSIGN_OR_RETURN(pem.certificate, ReadFile(files_.certificate));
  KERF_ASSIGN_OR_RETURN(pem.key, ReadFile(files_.key));
  if (!files_.client_ca.empty()) {
    KERF_ASSIGN_OR_RETURN(pem.client_ca, ReadFile(files_.client_ca));
    // It may be half written, and must not open the server to all.
    if (pem.client_ca.empty()) return Invalid("the file of --tls-client-ca is empty");
  }
  if (current_ && current_->pem() == pem) return absl::OkStatus();
  KERF_ASSIGN_OR_RETURN(current_, Credentials::From(std::move(pem)));
  return absl::OkStatus();
}

}  // namespace kerf::rest
