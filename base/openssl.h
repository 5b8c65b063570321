#pragma once

namespace kerf {

// For the start of a program that uses gRPC, before any other use of OpenSSL. gRPC's threads may
// still be ending at the exit, and OpenSSL's clean-up would free their state a second time.
void KeepOpenSslAtExit();

}  // namespace kerf
