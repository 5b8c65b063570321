#include "tests/fuzz/fuzzing.h"

void kerf::fuzz::Check(std::string_view bytes) {
  CheckTransform({ModelFormat::kOnnx, bytes}, {.spec = {.dims = {.batch = 4, .seq = 9}}});
}
