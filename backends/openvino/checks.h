#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace ov {
class InferRequest;
class Model;
}  // namespace ov

// On some values OpenVINO gives another answer than ONNX Runtime, and no error. It holds integers
// in 32 bits and computes some ops on them in float32, it gathers zeros for an index that is out of
// range, and it has its own ways with empty tensors, infinities and NaN. These checks find such a
// run. Each returns the cause, or nothing.
namespace kerf::openvino {

// For an input, a weight or an output.
std::string_view CheckTensor(const TensorView& tensor);

// For what happens inside a model.
class InnerChecks {
 public:
  struct Check {
    enum class Kind : uint8_t {
      kIndices,   // `first` are indices along `axis` of a tensor whose shape is `second`.
      kOperand,   // Float32 holds `first` exactly, and the sum of two such.
      kSum,       // And the sum of all its elements.
      kProduct,   // And the products of `first` and `second`.
      kQuotient,  // `first` is not negative and `second` positive, where all roundings agree.
      kBits,      // `first` has only zeros and ones, which are all that it casts to bool rightly.
      kNotEmpty,  // `first` is a shape.
      kAscends,   // `first` is less than `second`, or a Range would count the other way.
      // From here on: `first` is a float32 operand that would give infinity or NaN otherwise.
      kNotNegative,
      kPositive,
      kNotZero,
      kExponent,
    };

    Kind kind;
    // Positions among the model's outputs.
    size_t first = 0;
    size_t second = 0;
    int64_t axis = 0;
  };

  // Gives the model further outputs, after its own.
  static InnerChecks AddTo(ov::Model& model);

  // After a run.
  std::string_view Judge(ov::InferRequest& request) const;

 private:
  std::vector<Check> checks_;
};

}  // namespace kerf::openvino
