#pragma once

#include <string_view>

// A linked model's artifact is an ONNX model in part 0, whose external data's locations are the
// indices of the other parts.
namespace kerf {

// The last of that model's metadata_props: why its graph is not optimized, or else empty.
inline constexpr std::string_view kLinkNoteKey = "kerf.link_note";

}  // namespace kerf
