#pragma once

namespace kerf::v1 {
class Report;
}  // namespace kerf::v1

namespace kerf {

// Of the caller's net. An ONNX function is one op, and is offloaded if all its ops are.
struct OpCounts {
  static OpCounts Of(const v1::Report& report);

  int all = 0;
  int offloaded = 0;
};

}  // namespace kerf
