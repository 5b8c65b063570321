// With LD_PRELOAD, says whether OpenSSL still works once a program's exit handlers have run.

#include <openssl/crypto.h>

#include <cstdio>

namespace {

[[gnu::destructor]] void Report() {
  const bool works = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1;
  std::fputs(works ? "OpenSSL outlives the program\n" : "OpenSSL was torn down\n", stderr);
}

}  // namespace
