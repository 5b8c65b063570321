#pragma once

#include <chrono>
#include <map>
#include <string>

namespace kerf {

using PassSeconds = std::map<std::string, double>;

// Times passes that follow each other.
class PassClock {
 public:
  // Gives `pass` the time since the last one ended.
  void End(const std::string& pass) {
    const auto now = std::chrono::steady_clock::now();
    seconds_[pass] += std::chrono::duration<double>(now - last_).count();
    last_ = now;
  }

  const PassSeconds& seconds() const { return seconds_; }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  PassSeconds seconds_;
};

}  // namespace kerf
