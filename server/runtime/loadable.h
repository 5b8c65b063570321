#pragma once

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "server/common/graph_key.h"
#include "server/runtime/graph_cache.h"

namespace kerf::worker::v1 {
class Source;
}  // namespace kerf::worker::v1

namespace kerf {

// The files that a runner makes an executable from, and the memory that it will then take.
struct GraphFiles {
  const worker::v1::Source& source;
  // The files that it maps.
  MemoryUse mapped;
  // The rest. For a source without an artifact, it is an estimate that the runner corrects.
  int64_t private_bytes = 0;
  // False once a file that it maps has been written to.
  std::function<bool()> are_unchanged = [] { return true; };
};

using LoadFiles = std::function<absl::Status(const GraphFiles&)>;

// All that the runtime knows of an executable. How it is obtained is not the runtime's concern.
struct Loadable {
  GraphKey key;
  // For messages.
  std::string name;
  // An index into the configuration's backends.
  size_t backend = 0;
  // Finds or makes its files, and calls its argument while they are sure to be there. It may try
  // several sets. If it returns OK, the last was loaded.
  std::function<absl::Status(const LoadFiles&)> obtain;
};

}  // namespace kerf
