#include "base/openssl.h"

#include <openssl/crypto.h>

namespace kerf {

void KeepOpenSslAtExit() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

}  // namespace kerf
