#pragma once

namespace kerf::transport {

// Lets go of Python's global interpreter lock while it lives, if this thread has it. Caffe2 and
// ONNX Runtime 1.24 keep that lock while they create an op, so a wait for kerfd would freeze every
// thread.
class PythonUnlocked {
 public:
  PythonUnlocked();
  ~PythonUnlocked();
  PythonUnlocked(const PythonUnlocked&) = delete;
  PythonUnlocked& operator=(const PythonUnlocked&) = delete;

 private:
  void* thread_state_ = nullptr;
};

}  // namespace kerf::transport
