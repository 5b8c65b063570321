#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace kerf {

// All of kerfd's metrics. Thread-safe.
class Metrics {
 public:
  struct Levels {
    int64_t graphs = 0;
    int64_t leases = 0;
    int64_t resident_bytes = 0;
    int64_t evictions = 0;
    int64_t stored_bytes = 0;
  };

  Metrics();
  ~Metrics();

  void CountCompile();
  void CountLoad();
  void CountUpload(size_t bytes);
  // `method` must be one of a fixed set, since it becomes a label.
  void CountCall(std::string_view method, absl::StatusCode code, double seconds);

  // In Prometheus's text format.
  std::string Render(const Levels& levels);

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace kerf
