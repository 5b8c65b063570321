#include "client/transport/outgoing.h"

namespace kerf::transport {
namespace {

void AppendVarint(uint64_t number, std::string& out) {
  for (; number >= 0x80; number >>= 7) out += static_cast<char>(number | 0x80);
  out += static_cast<char>(number);
}

}  // namespace

void Outgoing::Prepend(std::string bytes) {
  size_ += bytes.size();
  pieces_.emplace(pieces_.begin(), owned_.emplace_back(std::move(bytes)));
}

void Outgoing::Borrow(std::string_view bytes) {
  size_ += bytes.size();
  pieces_.push_back(bytes);
}

void Outgoing::BorrowAsField(uint32_t number, std::string_view bytes) {
  constexpr uint32_t kLengthDelimited = 2;
  std::string& head = owned_.emplace_back();
  AppendVarint((number << 3) | kLengthDelimited, head);
  AppendVarint(bytes.size(), head);
  Borrow(head);
  Borrow(bytes);
}

size_t Outgoing::TakeInto(std::span<char> buffer) {
  size_t taken = 0;
  while (taken < buffer.size() && next_ < pieces_.size()) {
    std::string_view& piece = pieces_[next_];
    const size_t size = piece.copy(&buffer[taken], buffer.size() - taken);
    taken += size;
    piece.remove_prefix(size);
    if (piece.empty()) ++next_;
  }
  size_ -= taken;
  return taken;
}

}  // namespace kerf::transport
