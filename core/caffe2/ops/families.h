#pragma once

#include <vector>

#include "core/caffe2/ops/op_def.h"

// Each of these is defined in the file of the same name.
namespace kerf::caffe2_ops {

std::vector<OpDef> ActivationOps();
std::vector<OpDef> ArithmeticOps();
std::vector<OpDef> ConcatOps();
std::vector<OpDef> ConvOps();
std::vector<OpDef> DetectionOps();
std::vector<OpDef> FeatureOps();
std::vector<OpDef> FillOps();
std::vector<OpDef> GatherOps();
std::vector<OpDef> ImageOps();
std::vector<OpDef> Int8Ops();
std::vector<OpDef> LayoutOps();
std::vector<OpDef> LookupOps();
std::vector<OpDef> MatMulOps();
std::vector<OpDef> NormalizationOps();
std::vector<OpDef> OneHotOps();
std::vector<OpDef> PatchOps();
std::vector<OpDef> PoolOps();
std::vector<OpDef> ReductionOps();
std::vector<OpDef> ReshapeOps();
std::vector<OpDef> SequenceOps();
std::vector<OpDef> SparseOps();

}  // namespace kerf::caffe2_ops
