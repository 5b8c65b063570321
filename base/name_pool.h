#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace kerf {

// Hands out names that differ from each other and from the reserved ones.
class NamePool {
 public:
  explicit NamePool(size_t expected = 0) { last_suffix_.reserve(expected); }

  void Reserve(std::string_view name) { last_suffix_.try_emplace(name, 0); }

  // `wanted` if it is free, else the first free of `wanted`_1, `wanted`_2 and so on.
  std::string Take(std::string_view wanted) {
    std::string name(wanted);
    while (!last_suffix_.try_emplace(name, 0).second) {
      name = absl::StrCat(wanted, "_", ++last_suffix_[wanted]);
    }
    return name;
  }

 private:
  absl::flat_hash_map<std::string, int> last_suffix_;
};

}  // namespace kerf
