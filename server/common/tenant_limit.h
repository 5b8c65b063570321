#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kerf {

// A limit that some tenants have their own value of.
struct TenantLimit {
  int64_t Of(const std::string& tenant) const {
    const auto found = own.find(tenant);
    return found == own.end() ? standard : found->second;
  }

  int64_t standard = 0;
  std::map<std::string, int64_t> own;
};

}  // namespace kerf
