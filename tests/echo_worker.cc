// A worker for the pool's tests. It answers with its process id and the request, unless that is a
// fault.

#include <unistd.h>

#include <csignal>

#include "server/workers/process.h"

// NOLINTNEXTLINE(bugprone-exception-escape): the parent reports an abort.
int main() {
  kerf::AnswerParent([](const std::string& request) {
    if (request == "die") std::raise(SIGKILL);
    if (request == "hang") pause();
    return std::to_string(getpid()) + " " + request;
  });
}
