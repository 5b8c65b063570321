#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace kerf::payload::v1 {
class Batching;
class Batching_Size;  // NOLINT(readability-identifier-naming)
}  // namespace kerf::payload::v1

namespace kerf {

// The value of each of a recipe's variables.
using Extents = std::vector<int64_t>;

// How a graph's requests are joined: see proto/kerf/payload/v1/batching.proto.
class JoinRecipe {
 public:
  // Null if it is empty, of another version, or not for a graph with so many ports.
  static std::shared_ptr<const JoinRecipe> Parse(const std::string& bytes, size_t inputs,
                                                 size_t outputs);

  // Nothing unless the request is as the proof has assumed. It must then run by itself.
  std::optional<Extents> Measure(std::span<const TensorView> inputs) const;

  bool pads() const;
  const payload::v1::Batching& message() const { return *message_; }
  bool operator==(const JoinRecipe& other) const {
    return this == &other || bytes_ == other.bytes_;
  }

 private:
  std::string bytes_;
  std::shared_ptr<const payload::v1::Batching> message_;
};

int64_t Evaluate(const payload::v1::Batching_Size& size, const Extents& extents);

}  // namespace kerf
