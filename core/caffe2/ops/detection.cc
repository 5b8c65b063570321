#include <algorithm>

#include "core/caffe2/ops/families.h"
#include "core/caffe2/ops/window.h"

namespace kerf::caffe2_ops {
namespace {

Results InferRoIPooling(const Op& op) {
  op.RequireRank(0, 4, 4);
  op.RequireRank(1, 2, 2);
  const Image pooled{
      op.dims(1)[0], Image::Of(op).channels, {op.Int("pooled_h", 1), op.Int("pooled_w", 1)}};
  return {TensorType{op.dtype(0), pooled.Dims(op)}};
}

// A box has four columns, or five with its image's index first.
Values LowerRoIAlign(Lowering& op) {
  const int64_t columns = op.Fixed(op.dims(1)[1]);
  op.Require(columns == 4 || columns == 5, "its boxes have %d columns", columns);
  const Shape rows = {op.dims(1)[0]};
  const ValueId images = columns == 5 ? op.Cast(op.Gather(op.In(1), 1, op.Index(0)), DType::kInt64)
                                      : op.Zeros(rows, DType::kInt64);
  const ValueId pooled = op.Emit(
      "RoiAlign",
      {op.ToChannelsFirst(op.In(0), 4), op.Slice(op.In(1), 1, columns - 4, columns), images},
      {{"output_height", op.Int("pooled_h", 1)},
       {"output_width", op.Int("pooled_w", 1)},
       {"sampling_ratio", std::max<int64_t>(op.Int("sampling_ratio", -1), 0)},
       {"spatial_scale", op.Float("spatial_scale", 1)},
       {"coordinate_transformation_mode",
        op.Flag("aligned") ? "half_pixel" : "output_half_pixel"}});
  return op.FromChannelsFirst(pooled, 4);
}

// `most`, or `limit` for each of the images if that is set and less.
int64_t AtMost(const Dim& most, int64_t limit, const Dim& images) {
  return limit > 0 ? std::min(most.bound(), (images * limit).bound()) : most.bound();
}

Results InferGenerateProposals(const Op& op) {
  op.RequireRank(0, 4, 4);
  op.RequireRank(3, 2, 2);
  const Dim rows =
      op.Unknown(AtMost(Product(op.dims(0)), op.Int("post_nms_topN", 300), op.dims(0)[0]));
  return {TensorType{DType::kFloat32, {rows, op.dims(3)[1] + 1}},
          TensorType{DType::kFloat32, {rows}}};
}

Results InferBBoxTransform(const Op& op) {
  op.RequireRank(2, 2, 2);
  return {op.type(1), TensorType{DType::kFloat32, {op.dims(2)[0]}}};
}

Results InferBoxWithNMSLimit(const Op& op) {
  const Dim images = op.num_inputs() > 2 ? Product(op.dims(2)) : 1;
  const Dim rows =
      op.Unknown(AtMost(Product(op.dims(0)), op.Int("detections_per_im", 100), images));
  const TensorType column{DType::kFloat32, {rows}};
  return {column, TensorType{DType::kFloat32, {rows, op.Flag("rotated") ? 5 : 4}}, column,
          TensorType{DType::kFloat32, {images}}};
}

// Both of FPN's ops take boxes of all levels and give them out again by level.
Results Distribute(const Op& op, const Dim& rows, Results results) {
  const int64_t levels = op.num_outputs() - std::ssize(results) - 1;
  for (int level = 1; level <= levels; ++level) {
    results.emplace_back(TensorType{DType::kFloat32, {op.Unknown(rows.bound(), level), 5}});
  }
  results.emplace_back(TensorType{DType::kInt32, {rows}});
  return results;
}

Dim CollectedRows(const Op& op) {
  Dim total;
  for (int i = op.num_inputs() / 2; i < op.num_inputs(); ++i) total = total + Product(op.dims(i));
  return op.Unknown(AtMost(total, op.Int("rpn_post_nms_topN", 2000), 1));
}

Results InferCollect(const Op& op) { return {TensorType{DType::kFloat32, {CollectedRows(op), 5}}}; }

Results InferDistribute(const Op& op) {
  op.RequireRank(0, 2, 2);
  return Distribute(op, op.dims(0)[0], {});
}

}  // namespace

std::vector<OpDef> DetectionOps() {
  return {
      {.name = "RoIAlign", .inputs = {2, 2}, .infer = InferRoIPooling, .lower = LowerRoIAlign},
      {.name = "RoIAlignRotated", .inputs = {2, 2}, .infer = InferRoIPooling},
      {.name = "RoIPool", .inputs = {2, 2}, .outputs = {1, 2}, .infer = InferRoIPooling},
      {.name = "GenerateProposals",
       .inputs = {4, 4},
       .outputs = {2, 2},
       .infer = InferGenerateProposals},
      {.name = "BBoxTransform", .inputs = {3, 3}, .outputs = {1, 2}, .infer = InferBBoxTransform},
      {.name = "BoxWithNMSLimit",
       .inputs = {2, 3},
       .outputs = {3, 6},
       .infer = InferBoxWithNMSLimit},
      {.name = "CollectRpnProposals", .inputs = {2, kAny}, .infer = InferCollect},
      {.name = "DistributeFpnProposals", .outputs = {2, kAny}, .infer = InferDistribute},
      {.name = "CollectAndDistributeFpnRpnProposals",
       .inputs = {2, kAny},
       .outputs = {3, kAny},
       .infer = [](const Op& op) { return Distribute(op, CollectedRows(op), InferCollect(op)); }},
  };
}

}  // namespace kerf::caffe2_ops
