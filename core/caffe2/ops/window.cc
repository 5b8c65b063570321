#include "core/caffe2/ops/window.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace kerf::caffe2_ops {
namespace {

enum class LegacyPad : uint8_t { kNotSet = 0, kValid = 1, kSame = 2, kCaffePooling = 3 };

// Caffe2 holds these in an int, which also keeps our arithmetic from overflowing.
constexpr int64_t kMaxSize = std::numeric_limits<int32_t>::max();

void Complete(const Op& op, std::string_view name, size_t count, int64_t least, Ints& values) {
  if (values.empty()) values.assign(count, least);
  op.Require(values.size() == count, "has %d values for '%s' but needs %d", values.size(), name,
             count);
  for (const int64_t value : values) {
    op.Require(value >= least && value <= kMaxSize, "has %d for '%s'", value, name);
  }
}

// Sets the pads of one axis as `mode` says, and returns the number of window positions.
int64_t Slide(const Op& op, LegacyPad mode, int64_t size, size_t axis, Window& window) {
  const int64_t stride = window.strides[axis];
  const int64_t span = (window.dilations[axis] * (window.kernel[axis] - 1)) + 1;
  int64_t& head = window.pads[axis];
  int64_t& tail = window.pads[axis + window.kernel.size()];
  if (mode == LegacyPad::kValid) {
    head = tail = 0;
  } else if (mode == LegacyPad::kSame) {
    op.Require(window.dilations[axis] == 1, "has a dilation with SAME padding");
    const int64_t needed = ((((size + stride - 1) / stride) - 1) * stride) + span - size;
    op.Require(needed >= -1, "has SAME padding that crops its input");
    head = needed / 2;
    tail = std::max<int64_t>(needed - head, 0);
  } else if (mode == LegacyPad::kCaffePooling) {
    // Caffe rounds up, unless the last window would start in the padding.
    const int64_t room = size + (2 * head) - span;
    op.Require(room >= 0 && window.dilations[axis] == 1, "has a window that Caffe cannot pad");
    int64_t steps = (room + stride - 1) / stride;
    if (head > 0 && steps * stride >= size + head) --steps;
    op.Require(steps >= room / stride, "has a window that Caffe cannot pad");
    tail = std::max(head, (steps * stride) + span - size - head);
  }
  op.Require(size + head + tail >= span, "has a window of %d on an input of %d", span, size);
  return ((size + head + tail - span) / stride) + 1;
}

}  // namespace

Ints ReadSetting(const Op& op, const std::string& name, const std::vector<const char*>& sides) {
  Ints values = op.IntList(name + "s");
  const auto side_name = [&](const char* side) { return absl::StrCat(name, "_", side); };
  if (op.Has(name)) {
    values.resize(sides.size(), op.Int(name, 0));
  } else if (std::ranges::all_of(sides, [&](const char* s) { return op.Has(side_name(s)); })) {
    for (const char* side : sides) values.push_back(op.Int(side_name(side), 0));
  }
  return values;
}

Image Image::Of(const Op& op, int input) {
  op.RequireRank(input, 3, 5);
  const Shape& dims = op.dims(input);
  const int64_t rank = op.rank(input);
  if (op.ChannelsLast()) return {dims[0], dims.back(), Range(dims, 1, rank - 1)};
  return {dims[0], dims[1], Range(dims, 2, rank)};
}

Shape Image::Dims(const Op& op) const {
  if (op.ChannelsLast()) return Join(Join({batch}, extent), {channels});
  return Join({batch, channels}, extent);
}

Window Window::Read(const Op& op, size_t axes, const Ints& default_kernel) {
  Window window{.kernel = ReadSetting(op, "kernel", {"h", "w"}),
                .strides = ReadSetting(op, "stride", {"h", "w"}),
                .dilations = ReadSetting(op, "dilation", {"h", "w"}),
                .pads = ReadSetting(op, "pad", {"t", "l", "b", "r"})};
  if (window.kernel.empty()) window.kernel = default_kernel;
  op.Require(!window.kernel.empty(), "has no kernel size");
  Complete(op, "kernel", axes, 1, window.kernel);
  Complete(op, "stride", axes, 1, window.strides);
  Complete(op, "dilation", axes, 1, window.dilations);
  Complete(op, "pad", 2 * axes, 0, window.pads);
  return window;
}

Window Window::Of(const Op& op, const Shape& extent) {
  Window window = Read(op, extent.size());
  const int64_t mode = op.Int("legacy_pad", 0);
  op.Require(mode >= 0 && mode <= 3, "has the unknown legacy_pad %d", mode);
  for (size_t axis = 0; axis < extent.size(); ++axis) {
    const int64_t size = op.Fixed(extent[axis]);
    op.Require(size <= kMaxSize, "has an input of size %d", size);
    window.output.emplace_back(Slide(op, static_cast<LegacyPad>(mode), size, axis, window));
  }
  return window;
}

}  // namespace kerf::caffe2_ops
