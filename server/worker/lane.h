#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/dtype.h"
#include "base/file_descriptor.h"
#include "kerf/worker/v1/worker.pb.h"

namespace kerf {

// The way of one run at a time between kerfd and a thread of a runner: memory that both map, and a
// socket on which each says where its message is. The sides take turns. A request's tensors come
// first, then the request, the outputs and the response.
class Lane {
 public:
  // These may be set at any time.
  struct Flags {
    // By kerfd: stop the run.
    std::atomic<bool> cancelled;
    // By the runner, as it dies: the fault was on this lane's thread.
    std::atomic<bool> crashed;
  };

  // Memory that is sparse, and that the runner cannot shrink under kerfd.
  static absl::StatusOr<FileDescriptor> CreateMemory();
  static absl::StatusOr<std::unique_ptr<Lane>> Open(FileDescriptor socket, int memory);
  ~Lane();
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  // Begins a run: forgets what was written, and clears the flags.
  void Reset();
  // Room for a tensor's elements, which `tensor` then describes.
  absl::StatusOr<std::span<char>> Allocate(DType dtype, std::span<const int64_t> dims,
                                           worker::v1::Tensor& tensor);
  // Sending is in two steps, since only the first can fail for a reason of the message's own.
  absl::Status Write(const google::protobuf::MessageLite& message);
  void Signal() const;

  // ABORTED if the other side has gone. Without `wait`, UNAVAILABLE if it has not signalled.
  absl::Status Receive(google::protobuf::MessageLite& message, bool wait);
  // The views point into `tensors` and the lane. Checks them, since a faulty runner writes
  // anything.
  absl::StatusOr<std::vector<TensorView>> View(
      const google::protobuf::RepeatedPtrField<worker::v1::Tensor>& tensors) const;

  Flags& flags() const { return *reinterpret_cast<Flags*>(memory_); }
  int socket() const { return socket_.get(); }
  uint64_t used_bytes() const { return end_; }

 private:
  struct Extent {
    uint64_t offset = 0;
    uint64_t bytes = 0;
  };

  Lane(FileDescriptor socket, char* memory) : socket_(std::move(socket)), memory_(memory) {}

  absl::StatusOr<Extent> Take(uint64_t bytes);

  const FileDescriptor socket_;
  char* const memory_;
  uint64_t end_ = 0;
  Extent written_;
};

}  // namespace kerf
