#pragma once

#include "core/ir/dialect.h"

namespace kerf {

const Dialect& Caffe2Dialect();

}  // namespace kerf
