#include "core/caffe2/ops/fill.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/limits.h"
#include "core/caffe2/data_types.h"
#include "core/caffe2/ops/families.h"

namespace kerf::caffe2_ops {
namespace {

constexpr auto kGivenFills = std::to_array<std::pair<std::string_view, DType>>({
    {"GivenTensorFill", DType::kFloat32},
    {"GivenTensorDoubleFill", DType::kFloat64},
    {"GivenTensorBoolFill", DType::kBool},
    {"GivenTensorInt16Fill", DType::kInt16},
    {"GivenTensorIntFill", DType::kInt32},
    {"GivenTensorInt64Fill", DType::kInt64},
    {"GivenTensorByteStringToUInt8Fill", DType::kUInt8},
});

// An argument that holds a TensorProto::DataType, as a number or by name.
DType DTypeArgument(const Op& op, std::string_view name, DType fallback) {
  const auto found = op.node().attrs.find(name);
  if (found == op.node().attrs.end()) return fallback;
  const auto* text = std::get_if<std::string>(&found->second);
  const std::optional<DType> dtype = text != nullptr
                                         ? caffe2::FromDataTypeName(absl::AsciiStrToUpper(*text))
                                         : caffe2::FromDataType(op.Int(name, 0));
  op.Require(dtype.has_value(), "its '%s' is not a type of number", name);
  return dtype.value_or(fallback);
}

Shape FillDims(const Op& op) {
  if (op.num_inputs() == 0) return ToShape(op.IntList("shape"));
  return Join(op.Flag("input_as_shape") ? op.Elements(0) : op.dims(0),
              ToShape(op.IntList("extra_shape")));
}

// Integers that could be a shape.
bool CouldBeSizes(const TensorType& type) {
  return (type.dtype == DType::kInt32 || type.dtype == DType::kInt64) && type.is_static() &&
         std::cmp_less_equal(Product(type.dims).bound(), kMaxRank) &&
         Product(type.dims).bound() >= 0;
}

Results InferConstantFill(const Op& op) {
  op.Require(op.num_inputs() < 2, "takes its value from an input");
  const Tensor value = ConstantFillValue(op);
  Result result({value.dtype, FillDims(op)});
  if (const auto integers = value.Integers(); integers && CouldBeSizes(result.type)) {
    result.elements = Shape(Product(result.type.dims).bound(), integers->at(0));
  }
  return {result};
}

Values LowerConstantFill(Lowering& op) {
  Tensor value = ConstantFillValue(op);
  if (!op.Flag("input_as_shape") || op.OutputType(0).is_static()) {
    return op.Filled(op.OutputDims(), value);
  }
  value.dims = {1};
  const ValueId sizes =
      op.Emit("Concat", {op.Cast(op.In(0), DType::kInt64), op.List(op.IntList("extra_shape"))},
              {{"axis", 0}});
  return op.Emit("ConstantOfShape", {sizes}, {{"value", value}});
}

Results InferGivenFill(const Op& op) {
  Result result({GivenFillDType(op).value_or(DType::kFloat32), FillDims(op)});
  if (CouldBeSizes(result.type)) {
    const Ints values = op.IntList("values");
    op.Require(Product(result.type.dims) == std::ssize(values), "its values do not fill its shape");
    result.elements = ToShape(values);
  }
  return {result};
}

Values LowerGivenFill(Lowering& op) {
  const TensorType& type = op.OutputType(0);
  const bool is_float = type.dtype == DType::kFloat32 || type.dtype == DType::kFloat64;
  const Tensor wide = is_float ? Tensor::Of(DType::kFloat32, type.Bounds(), op.FloatList("values"))
                               : Tensor::Of(DType::kInt64, type.Bounds(), op.IntList("values"));
  op.Require(type.is_static() && wide.type().MaxBytes() == std::ssize(wide.bytes),
             "its values do not fill its shape");
  return op.Cast(op.Constant(wide), type.dtype);
}

Shape ListedDims(const Op& op) {
  const Ints axes = op.IntList("axes");
  if (axes.empty()) return op.dims(0);
  Shape dims;
  for (const int64_t axis : axes) dims.push_back(op.dims(0)[op.Axis(axis, op.rank(0))]);
  return dims;
}

Results InferShape(const Op& op) {
  const Shape dims = ListedDims(op);
  return {{{DType::kInt64, {std::ssize(dims)}}, dims}};
}

Results InferSize(const Op& op) { return {{{DType::kInt64, {}}, Shape{Product(op.dims(0))}}}; }

OpDef Conversion(const std::string& name, const std::function<DType(const Op&)>& target) {
  return {.name = name,
          .infer = [target](const Op& op) -> Results {
            Result result({target(op), op.dims(0)});
            const auto fits = [](const Dim& dim) { return std::in_range<int32_t>(dim.bound()); };
            if (CouldBeSizes(result.type) && op.value(0).elements &&
                std::ranges::all_of(op.Elements(0), fits)) {
              result.elements = op.Elements(0);
            }
            return {result};
          },
          .lower =
              [](Lowering& op) {
                op.Require(!op.Flag("clip"), "clips its input");
                return op.Cast(op.In(0), op.OutputType(0).dtype);
              },
          .rows_independent = Always,
          .any_dtype = true};
}

OpDef ShapeOnly(const std::string& name, Arity inputs, DType dtype,
                const std::function<Shape(const Op&)>& dims) {
  return {.name = name, .inputs = inputs, .infer = [dtype, dims](const Op& op) -> Results {
            return {TensorType{dtype, dims(op)}};
          }};
}

}  // namespace

std::optional<DType> GivenFillDType(const Op& op) {
  for (const auto& [name, dtype] : kGivenFills) {
    if (name != op.node().op) continue;
    return dtype == DType::kFloat32 ? DTypeArgument(op, "dtype", dtype) : dtype;
  }
  return std::nullopt;
}

Tensor ConstantFillValue(const Op& op) {
  const auto given = op.node().attrs.find("value");
  const bool is_integer =
      given != op.node().attrs.end() && std::holds_alternative<int64_t>(given->second);
  const DType dtype = DTypeArgument(op, "dtype", is_integer ? DType::kInt64 : DType::kFloat32);
  op.Require(dtype != DType::kFloat16, "fills float16");
  if (dtype == DType::kFloat32) return Tensor::Of<float>(dtype, {}, {op.Float("value", 0)});
  if (dtype == DType::kFloat64) return Tensor::Of<double>(dtype, {}, {op.Float("value", 0)});
  // The low bytes come first.
  Tensor value = Tensor::Of<int64_t>(dtype, {}, {op.Int("value", 0)});
  value.bytes.resize(Info(dtype).bits / 8);
  return value;
}

std::vector<OpDef> FillOps() {
  const auto scalar = [](const Op& /*op*/) { return Shape(); };
  std::vector<OpDef> ops = {
      {.name = "ConstantFill",
       .inputs = {0, 2},
       .infer = InferConstantFill,
       .lower = LowerConstantFill,
       .rows_independent = Always,
       .any_dtype = true,
       .limits = "a value input"},
      {.name = "Shape",
       .infer = InferShape,
       .lower = [](Lowering& op) { return op.Sizes(ListedDims(op)); },
       .rows_independent = Always,
       .any_dtype = true},
      {.name = "Size",
       .infer = InferSize,
       .lower = [](Lowering& op) { return op.Emit("Size", {op.In(0)}); },
       .any_dtype = true},
      Conversion("Cast", [](const Op& op) { return DTypeArgument(op, "to", DType::kFloat32); }),
      Conversion("HalfToFloat", [](const Op& /*op*/) { return DType::kFloat32; }),
      Conversion("FloatToHalf", [](const Op& /*op*/) { return DType::kFloat16; }),
      ShapeOnly("IsEmpty", {1, 1}, DType::kBool, scalar),
      ShapeOnly("HasElements", {1, kAny}, DType::kBool, scalar),
      ShapeOnly("UniformIntFill", {0, 3}, DType::kInt32, FillDims),
  };
  for (const char* name : {"GaussianFill", "MSRAFill", "UniformFill", "XavierFill"}) {
    ops.push_back(ShapeOnly(name, {0, 3}, DType::kFloat32, FillDims));
  }
  for (const auto& [name, dtype] : kGivenFills) {
    ops.push_back({.name = std::string(name),
                   .inputs = {0, 1},
                   .infer = InferGivenFill,
                   .lower = dtype == DType::kUInt8 ? nullptr : LowerGivenFill,
                   .any_dtype = true});
  }
  return ops;
}

}  // namespace kerf::caffe2_ops
