#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "client/transport/settings.h"

struct ssl_st;

namespace kerf::transport {

// Must precede any other use of OpenSSL, a digest included, or it would free its state at exit
// under our threads.
void InitializeOpenSsl();

// The client's side of TLS: bytes in, bytes out, with no socket and no lock. Throws RpcError.
class Tls {
 public:
  // Reads the certificates' files, so each connection gets what they hold now.
  explicit Tls(const Settings& settings);

  // Nothing can be encrypted before the handshake is done.
  bool is_ready() const;
  std::string Decrypt(std::string_view received);
  // Appends `plain`, encrypted, and whatever the handshake has to say.
  void Encrypt(std::string_view plain, std::string& unsent);

 private:
  // Throws unless `result` only means that more must arrive first.
  void CheckProgress(int result) const;

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
};

}  // namespace kerf::transport
