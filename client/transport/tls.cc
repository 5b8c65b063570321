#include "client/transport/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>
#include <mutex>

#include "base/address.h"
#include "base/text.h"
#include "client/transport/fork_locks.h"
#include "client/transport/rpc_error.h"

namespace kerf::transport {
namespace {

std::string LastError() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason == nullptr ? "an error in OpenSSL" : reason;
}

void RequireFile(int result, const char* variable, const std::string& path) {
  if (result != 1)
    throw RpcError(Code::kInvalidArgument,
                   std::string(variable) + ", " + Quote(path) + ", is not usable: " + LastError());
}

SSL* NewSession(const Credentials& credentials) {
  InitializeOpenSsl();
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_client_method()),
                                                             SSL_CTX_free);
  if (!context) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_verify(context.get(), SSL_VERIFY_PEER, nullptr);
  // A key with a password must fail, not ask on the host's terminal.
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return -1; });
  RequireFile(SSL_CTX_load_verify_file(context.get(), credentials.ca.c_str()), "KERF_TLS_CA",
              credentials.ca);
  if (!credentials.certificate.empty()) {
    RequireFile(SSL_CTX_use_certificate_chain_file(context.get(), credentials.certificate.c_str()),
                "KERF_TLS_CERT", credentials.certificate);
    RequireFile(
        SSL_CTX_use_PrivateKey_file(context.get(), credentials.key.c_str(), SSL_FILETYPE_PEM),
        "KERF_TLS_KEY", credentials.key);
  }
  return SSL_new(context.get());
}

void FreeSession(SSL* ssl) {
  const MutexLock lock(openssl_mutex);
  SSL_free(ssl);
}

}  // namespace

void InitializeOpenSsl() {
  // The host's configuration is for the host's OpenSSL.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, nullptr);
}

Tls::Tls(const Settings& settings) : ssl_(nullptr, FreeSession) {
  const MutexLock lock(openssl_mutex);
  ssl_.reset(NewSession(settings.credentials));
  SSL* ssl = ssl_.get();
  if (ssl == nullptr) throw std::bad_alloc();
  SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  const std::string host = HostOf(settings.address);
  if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str()) != 1) {
    if (SSL_set1_host(ssl, host.c_str()) != 1) throw std::bad_alloc();
    SSL_set_tlsext_host_name(ssl, host.c_str());
  }
  constexpr auto kHttp2 = std::to_array<unsigned char>({2, 'h', '2'});
  SSL_set_alpn_protos(ssl, kHttp2.data(), kHttp2.size());
  ERR_clear_error();
  CheckProgress(SSL_connect(ssl));
}

bool Tls::is_ready() const { return SSL_is_init_finished(ssl_.get()) == 1; }

std::string Tls::Decrypt(std::string_view received) {
  std::unique_lock handshake(openssl_mutex, std::defer_lock);
  if (!is_ready()) handshake.lock();
  BIO_write(SSL_get_rbio(ssl_.get()), received.data(), static_cast<int>(received.size()));
  std::string plain;
  std::array<char, SSL3_RT_MAX_PLAIN_LENGTH> record;
  int size = 0;
  while ((size = SSL_read(ssl_.get(), record.data(), record.size())) > 0)
    plain.append(record.data(), size);
  // At the end of the stream, the socket will close next.
  if (SSL_get_error(ssl_.get(), size) != SSL_ERROR_ZERO_RETURN) CheckProgress(size);
  return plain;
}

void Tls::Encrypt(std::string_view plain, std::string& unsent) {
  if (!plain.empty())
    CheckProgress(SSL_write(ssl_.get(), plain.data(), static_cast<int>(plain.size())));
  BIO* output = SSL_get_wbio(ssl_.get());
  const size_t pending = BIO_ctrl_pending(output);
  if (pending == 0) return;
  unsent.resize(unsent.size() + pending);
  BIO_read(output, &unsent[unsent.size() - pending], static_cast<int>(pending));
}

// Trying again would not mend a certificate.
void Tls::CheckProgress(int result) const {
  if (result > 0 || SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ) return;
  const auto verdict = SSL_get_verify_result(ssl_.get());
  const std::string reason = LastError();
  if (verdict == X509_V_OK) throw RpcError(Code::kUnavailable, "TLS failed: " + reason);
  throw RpcError(Code::kUnauthenticated, std::string("the server's certificate is not trusted: ") +
                                             X509_verify_cert_error_string(verdict) +
                                             "; check KERF_TLS_CA and KERF_SERVER");
}

}  // namespace kerf::transport
