#pragma once

#include "core/ir/dialect.h"

namespace kerf {

const Dialect& OnnxDialect();

}  // namespace kerf
