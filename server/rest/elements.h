#pragma once

#include <string>
#include <string_view>

#include "base/dtype.h"

// A tensor's elements as JSON. As in Triton, NaN, Infinity and -Infinity stand without quotes.
namespace kerf::rest {

// Appends the packed element that `token` spells. False if it is none of that type.
bool PackElement(DType dtype, std::string_view token, std::string& packed);

// Appends them with commas between. A float has the fewest digits that read back as itself.
void PrintElements(DType dtype, std::string_view packed, std::string& json);

}  // namespace kerf::rest
