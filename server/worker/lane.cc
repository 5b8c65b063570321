#include "server/worker/lane.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/status.h"
#include "base/text.h"

namespace kerf {
namespace {

// Only the pages that a run touches take memory. Packed, typed contents can be larger than their
// request was.
constexpr uint64_t kCapacity = uint64_t{4} << 30;
// What vector kernels want.
constexpr uint64_t kAlignment = 64;
static_assert(sizeof(Lane::Flags) <= kAlignment && std::atomic<bool>::is_always_lock_free);

bool IsWithin(uint64_t offset, uint64_t bytes) {
  return offset <= kCapacity && bytes <= kCapacity - offset;
}

absl::Status Malformed() { return absl::InternalError("a runner's message is malformed"); }

}  // namespace

absl::StatusOr<FileDescriptor> Lane::CreateMemory() {
  FileDescriptor memory(memfd_create("kerf-lane", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (memory.get() < 0 || ftruncate(memory.get(), kCapacity) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    return absl::ErrnoToStatus(errno, "cannot share memory with a runner");
  return memory;
}

absl::StatusOr<std::unique_ptr<Lane>> Lane::Open(FileDescriptor socket, int memory) {
  void* address = mmap(nullptr, kCapacity, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
  if (address == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot share memory with a runner");
  madvise(address, kCapacity, MADV_DONTDUMP);
  return std::unique_ptr<Lane>(new Lane(std::move(socket), static_cast<char*>(address)));
}

Lane::~Lane() { munmap(memory_, kCapacity); }

void Lane::Reset() {
  end_ = sizeof(Flags);
  flags().cancelled = false;
  flags().crashed = false;
}

absl::StatusOr<Lane::Extent> Lane::Take(uint64_t bytes) {
  const uint64_t offset = (end_ + kAlignment - 1) / kAlignment * kAlignment;
  if (!IsWithin(offset, bytes)) {
    return Error(absl::StatusCode::kOutOfRange, "the run's inputs and outputs have more than %s",
                 FormatBytes(kCapacity));
  }
  end_ = offset + bytes;
  return Extent{offset, bytes};
}

absl::StatusOr<std::span<char>> Lane::Allocate(DType dtype, std::span<const int64_t> dims,
                                               worker::v1::Tensor& tensor) {
  const std::optional<int64_t> bytes = ByteSize(dtype, dims);
  if (!bytes) return absl::InternalError("a tensor's shape is malformed");
  KERF_ASSIGN_OR_RETURN(const Extent room, Take(*bytes));
  tensor.set_dtype(static_cast<int>(dtype));
  tensor.mutable_dims()->Assign(dims.begin(), dims.end());
  tensor.set_offset(room.offset);
  return std::span(memory_ + room.offset, room.bytes);
}

absl::Status Lane::Write(const google::protobuf::MessageLite& message) {
  KERF_ASSIGN_OR_RETURN(written_, Take(message.ByteSizeLong()));
  return message.SerializeToArray(memory_ + written_.offset, static_cast<int>(written_.bytes))
             ? absl::OkStatus()
             : Malformed();
}

// If the other side has gone, the next Receive says so.
void Lane::Signal() const { send(socket(), &written_, sizeof(written_), MSG_NOSIGNAL); }

absl::Status Lane::Receive(google::protobuf::MessageLite& message, bool wait) {
  Extent extent;
  const ssize_t size =
      TEMP_FAILURE_RETRY(recv(socket(), &extent, sizeof(extent), wait ? 0 : MSG_DONTWAIT));
  if (size < 0 && errno == EAGAIN) return absl::UnavailableError("");
  if (size != sizeof(extent)) return absl::AbortedError("the other process has gone");
  if (!IsWithin(extent.offset, extent.bytes) ||
      !message.ParseFromString(std::string_view(memory_ + extent.offset, extent.bytes)))
    return Malformed();
  end_ = extent.offset + extent.bytes;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<TensorView>> Lane::View(
    const google::protobuf::RepeatedPtrField<worker::v1::Tensor>& tensors) const {
  std::vector<TensorView> views;
  views.reserve(tensors.size());
  for (const worker::v1::Tensor& tensor : tensors) {
    const std::optional<DType> dtype = DTypeFromOnnx(tensor.dtype());
    if (!dtype) return Malformed();
    const std::optional<int64_t> bytes = ByteSize(*dtype, tensor.dims());
    if (!bytes || !IsWithin(tensor.offset(), *bytes)) return Malformed();
    views.push_back(
        {"", *dtype, tensor.dims(), std::string_view(memory_ + tensor.offset(), *bytes)});
  }
  return views;
}

}  // namespace kerf
