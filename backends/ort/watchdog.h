#pragma once

#include <functional>
#include <list>

namespace kerf::ort {

// While it lives, another thread calls `poll` every few milliseconds. ONNX Runtime can only be
// stopped from outside, and a run's own thread is busy.
class Watch {
 public:
  explicit Watch(std::function<void()> poll);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

 private:
  std::list<std::function<void()>>::iterator entry_;
};

}  // namespace kerf::ort
