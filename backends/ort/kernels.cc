#include "backends/ort/kernels.h"

#include <onnxruntime_cxx_api.h>

#include "backends/ort/lookup_op/op.h"
#include "base/lookup_op.h"

namespace kerf::ort {

OrtCustomOpDomain* KernelDomain() {
  static auto* const kKernels = [] {
    auto* domain = new Ort::CustomOpDomain(lookup_op::kDomain);
    domain->Add(PooledLookupOp(Ort::GetApi()));
    return domain;
  }();
  return *kKernels;
}

}  // namespace kerf::ort
