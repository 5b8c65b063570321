#pragma once

#include <functional>

#include "client/transport/settings.h"

namespace kerf::transport {

// Repeats `attempt` while the server is away, for the settings' timeout. Any other error is thrown
// at once: a request that was answered with INTERNAL may have crashed its runner.
void Retry(const Settings& settings, const std::function<void()>& attempt,
           Deadline latest = kNoDeadline);

}  // namespace kerf::transport
