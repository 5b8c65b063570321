#pragma once

#include <functional>

namespace kerf::transport {

// Runs `work` on a detached thread, on which none of the host's signals land. It may still be
// running while the process exits, so it must use nothing that has a static destructor.
void StartBackgroundThread(const char* name, std::function<void()> work);

}  // namespace kerf::transport
