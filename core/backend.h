#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace kerf {

// What the compiler needs of a backend. Implementations are thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const std::string& name() const = 0;
  virtual const std::string& version() const = 0;

  // Whether the backend can run `model`, a serialized ONNX model whose weights are among its
  // inputs. Returns UNIMPLEMENTED with the reason if not; any other error means it could not say.
  virtual absl::Status Supports(std::string_view model) const = 0;
};

}  // namespace kerf
