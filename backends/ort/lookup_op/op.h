#pragma once

struct OrtApi;
struct OrtCustomOp;

namespace kerf::ort {

// kerf's PooledLookup op, for the ONNX Runtime that has these functions. A process has one of
// those. The op lasts as long as the process, and links nothing of the runtime.
const OrtCustomOp* PooledLookupOp(const OrtApi& functions);

}  // namespace kerf::ort
