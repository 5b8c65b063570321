#pragma once

#include "google/protobuf/arena.h"

namespace kerf {

// A protobuf message whose parts are carved from large blocks, and freed all at once.
template <typename Message>
class ScopedMessage {
 public:
  Message& operator*() { return *message_; }
  const Message& operator*() const { return *message_; }
  Message* operator->() { return message_; }
  const Message* operator->() const { return message_; }

 private:
  google::protobuf::Arena arena_{{.start_block_size = 8 << 10, .max_block_size = 64 << 10}};
  Message* message_ = google::protobuf::Arena::Create<Message>(&arena_);
};

}  // namespace kerf
