#pragma once

struct OrtCustomOpDomain;

namespace kerf::ort {

// The ops of base/string_ops.h. They last as long as the process.
OrtCustomOpDomain* StringDomain();

}  // namespace kerf::ort
