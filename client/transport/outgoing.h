#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kerf::transport {

// A serialized message on its way out. Tensors' elements are read from where the caller has them.
class Outgoing {
 public:
  Outgoing() = default;
  explicit Outgoing(std::string bytes) { Prepend(std::move(bytes)); }
  Outgoing(Outgoing&&) = default;
  Outgoing& operator=(Outgoing&&) = default;

  // Only before any is taken.
  void Prepend(std::string bytes);
  // `bytes` must last until they are taken, or until the message is destroyed.
  void Borrow(std::string_view bytes);
  // The same, as a protobuf field.
  void BorrowAsField(uint32_t number, std::string_view bytes);

  size_t size() const { return size_; }
  // Moves the first bytes to `buffer`, and returns how many.
  size_t TakeInto(std::span<char> buffer);

 private:
  std::list<std::string> owned_;
  std::vector<std::string_view> pieces_;
  size_t next_ = 0;  // The first piece that has not been taken.
  size_t size_ = 0;
};

}  // namespace kerf::transport
