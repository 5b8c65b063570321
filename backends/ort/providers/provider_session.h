#pragma once

#include <deque>
#include <span>

#include "backends/ort/providers/library.h"

namespace onnx {
class GraphProto;
}  // namespace onnx

namespace kerf::ort {

// Tensors as the C API takes them, on memory that stays the caller's.
class Borrowed {
 public:
  Borrowed(const Library& ort, std::span<const TensorView> tensors);

  const char* const* names() const { return name_pointers_.data(); }
  const OrtValue* const* values() const { return value_pointers_.data(); }
  size_t size() const { return values_.size(); }

 private:
  std::deque<std::string> names_;
  std::vector<Owned<OrtValue>> values_;
  std::vector<const char*> name_pointers_;
  std::vector<const OrtValue*> value_pointers_;
};

// `session` is of `graph`, and has recorded its providers' nodes. Some providers share state among
// a process's sessions without a lock, so with `takes_turns` no two such runs overlap.
std::unique_ptr<provider::Runnable> MakeRunnable(const Library& ort, Owned<OrtSession> session,
                                                 const onnx::GraphProto& graph, bool takes_turns);

}  // namespace kerf::ort
