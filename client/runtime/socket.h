#pragma once

#include <string>
#include <utility>

#include "client/runtime/settings.h"

namespace kerf::runtime {

class FileDescriptor {
 public:
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~FileDescriptor() { Close(); }

  int get() const { return fd_; }
  void Close();

 private:
  int fd_;
};

// A connected socket that does not block. Throws an UNAVAILABLE RpcError.
FileDescriptor Connect(const Settings& settings);

std::string ErrnoText(int error);

}  // namespace kerf::runtime
