#pragma once

#include <functional>
#include <optional>
#include <string>

#include "core/ir/graph.h"

namespace onnx {
class TypeProto;
}  // namespace onnx

namespace kerf {

// What is known of any ONNX value's type.
struct OnnxType {
  static OnnxType Of(const Value& value);
  void AssignTo(Value& value) const;

  bool is_known() const { return dtype.has_value() || !opaque.empty(); }

  // At most one of these two is set. See Value::opaque_type.
  std::optional<DType> dtype;
  std::string opaque;
  // Of the tensor, or of those in the sequence or the optional. Nothing without a rank.
  std::optional<Shape> dims;
};

// Gives the size that a dimension's name stands for. The name is empty if it has none.
using DimNames = std::function<Dim(const std::string&)>;

OnnxType ReadType(const onnx::TypeProto& proto, const DimNames& names);

// A size that varies is named by its text.
void WriteType(const OnnxType& type, onnx::TypeProto& proto);

}  // namespace kerf
