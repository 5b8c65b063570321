#include "server/planning/bounds.h"

#include "kerf/v1/compiler.pb.h"

namespace kerf::planning {

void EncodeBounds(const Value& value, v1::TensorBounds& bounds) {
  bounds.set_name(value.name);
  bounds.set_dtype(value.opaque_type);
  bounds.set_unranked(value.type ? !value.type->ranked : value.has_type());
  if (!value.type) return;
  bounds.set_dtype(Info(value.type->dtype).name);
  for (const Dim& dim : value.type->dims) {
    bounds.add_dims(dim.bound() == kUnbounded ? -1 : dim.bound());
    bounds.add_kinds(static_cast<v1::DimKind>(dim.kind()));
  }
}

}  // namespace kerf::planning
