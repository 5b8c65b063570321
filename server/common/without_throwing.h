#pragma once

#include <exception>
#include <new>

#include "absl/status/status.h"

namespace kerf {

// Calls `work`, which returns a status or a StatusOr, and gives an error in place of an exception.
template <typename Work>
auto WithoutThrowing(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server is out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace kerf
