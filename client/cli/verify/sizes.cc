#include "client/cli/verify/sizes.h"

#include <algorithm>
#include <ranges>

#include "absl/strings/match.h"

namespace kerf::cli {
namespace {

// The largest size of a dimension that has no bound.
constexpr int64_t kSizeWithoutBound = 32;

int64_t Scaled(int64_t largest, Size size) {
  if (size == Size::kLargest) return largest;
  return size == Size::kMiddle ? largest - (largest / 2) : std::min<int64_t>(largest, 1);
}

bool Has(std::string_view name, std::string_view word) {
  return absl::StrContainsIgnoreCase(name, word);
}

bool IsCacheLength(std::string_view name) { return Has(name, "past") && !Has(name, "+"); }

// The compiler keeps no shape for strings, so the same rules give their bounds here.
void BoundStrings(const v1::TransformRequest& request, const OnnxFile::Input& declared,
                  v1::TensorBounds& bounds) {
  const auto hint = std::ranges::find(request.inputs(), bounds.name(), &v1::TensorBounds::name);
  const bool hinted = hint != request.inputs().end();
  if (!declared.dims && !hinted) return;
  const std::vector dims =
      declared.dims.value_or(std::vector<OnnxFile::Dimension>(hinted ? hint->dims_size() : 0));
  bounds.set_unranked(false);
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    const auto named = request.dim_bounds().find(dims[axis].name);
    int64_t bound = axis == 0 ? request.max_batch_size() : request.max_seq_size();
    if (bound == 0) bound = -1;
    if (hinted && axis < hint->dims_size()) bound = hint->dims(axis);
    if (named != request.dim_bounds().end()) bound = named->second;
    bounds.add_dims(dims[axis].size.value_or(bound));
    bounds.add_kinds(dims[axis].size ? v1::DIM_KIND_CONSTANT : v1::DIM_KIND_SEQ);
  }
}

}  // namespace

bool IsMask(std::string_view name) { return Has(name, "mask"); }

InputSizes::InputSizes(const Job& job, const v1::Explanation& net) : net_(net) {
  for (const int id : net.inputs()) {
    bounds_[id] = net.tensors(id);
    if (job.onnx) ReadDeclarations(job, id);
  }
  for (const v1::Explanation::RequiredSize& required : net.required_sizes()) {
    v1::TensorBounds& bounds = bounds_.at(required.tensor());
    bounds.set_dims(required.axis(), required.size());
    bounds.set_kinds(required.axis(), v1::DIM_KIND_CONSTANT);
  }
  if (job.onnx) FindDecodersLengths(*job.onnx);
}

void InputSizes::ReadDeclarations(const Job& job, int input) {
  v1::TensorBounds& bounds = bounds_[input];
  const auto declared = job.onnx->inputs().find(bounds.name());
  if (declared == job.onnx->inputs().end()) return;
  if (declared->second.is_strings) BoundStrings(job.request, declared->second, bounds);
  const std::vector dims = declared->second.dims.value_or(std::vector<OnnxFile::Dimension>());
  for (int axis = 0; axis < bounds.dims_size(); ++axis) {
    if (bounds.kinds(axis) == v1::DIM_KIND_CONSTANT) continue;
    const std::string name = axis < std::ssize(dims) ? dims[axis].name : "";
    if (axis == 0 && !Has(name, "seq")) bounds.set_kinds(axis, v1::DIM_KIND_BATCH);
    if (Has(name, "head") && bounds.dims(axis) >= 0) bounds.set_kinds(axis, v1::DIM_KIND_CONSTANT);
  }
}

void InputSizes::FindDecodersLengths(const OnnxFile& model) {
  for (const auto& [id, bounds] : bounds_) {
    const auto declared = model.inputs().find(bounds.name());
    if (declared == model.inputs().end()) continue;
    const std::vector dims = declared->second.dims.value_or(std::vector<OnnxFile::Dimension>());
    for (int axis = 1; axis < std::min<int>(std::ssize(dims), bounds.dims_size()); ++axis) {
      const std::string& name = dims[axis].name;
      if (bounds.kinds(axis) == v1::DIM_KIND_CONSTANT || Has(name, "encoder")) continue;
      const bool is_total = (IsMask(bounds.name()) && axis + 1 == std::ssize(dims)) ||
                            Has(name, "total") || Has(name, "+");
      if (is_total) {
        lengths_[{id, axis}] = Length::kTotal;
      } else {
        lengths_[{id, axis}] =
            IsCacheLength(name) || Has(bounds.name(), "past") ? Length::kCached : Length::kNew;
      }
    }
  }
  const auto has = [this](Length length) {
    return std::ranges::count(std::views::values(lengths_), length) > 0;
  };
  takes_one_token_ = !has(Length::kNew);
  if (!has(Length::kCached)) lengths_.clear();
}

const v1::TensorBounds& InputSizes::bounds(int input) const {
  const auto found = bounds_.find(input);
  return found == bounds_.end() ? net_.tensors(input) : found->second;
}

bool InputSizes::Give(int input, const std::vector<int64_t>& dims) {
  const v1::TensorBounds& bounds = bounds_.at(input);
  const bool shaped = !bounds.dtype().empty() && !bounds.unranked();
  if (shaped && bounds.dims_size() != std::ssize(dims)) return false;
  for (int axis = 0; axis < bounds.dims_size(); ++axis) {
    const int64_t bound = bounds.dims(axis);
    const bool constant = bounds.kinds(axis) == v1::DIM_KIND_CONSTANT;
    if (constant ? dims[axis] != bound : bound >= 0 && dims[axis] > bound) return false;
    if (!lengths_.contains({input, axis}))
      like_given_.try_emplace({bounds.kinds(axis), bound}, dims[axis]);
  }
  given_[input] = dims;
  return true;
}

int64_t InputSizes::Largest(Axis axis) const {
  const auto& [input, index] = axis;
  if (const auto given = given_.find(input); given != given_.end()) return given->second[index];
  const v1::TensorBounds& bounds = this->bounds(input);
  const auto like = like_given_.find({bounds.kinds(index), bounds.dims(index)});
  if (like != like_given_.end()) return like->second;
  return bounds.dims(index) < 0 ? kSizeWithoutBound : bounds.dims(index);
}

int64_t InputSizes::LargestOf(Length length) const {
  int64_t largest = kUnbounded;
  for (const auto& [axis, its] : lengths_) {
    if (its == length) largest = std::min(largest, Largest(axis));
  }
  return largest;
}

// The largest trial is a prompt with an empty cache, and the others are steps of one token. Given
// inputs keep their lengths in the largest.
int64_t InputSizes::LengthAt(Length length, Size size) const {
  const bool cache_is_given = std::ranges::any_of(lengths_, [this](const auto& entry) {
    return entry.second == Length::kCached && given_.contains(entry.first.first);
  });
  const bool many_tokens = size == Size::kLargest && !takes_one_token_;
  const int64_t total = LargestOf(Length::kTotal);
  const int64_t fresh = std::min(total, many_tokens ? LargestOf(Length::kNew) : 1);
  const int64_t most_cached = std::min(LargestOf(Length::kCached), total - fresh);
  const int64_t cached = many_tokens && !cache_is_given ? 0 : Scaled(most_cached, size);
  if (length == Length::kTotal) return fresh + cached;
  return length == Length::kNew ? fresh : cached;
}

std::vector<int64_t> InputSizes::DimsOf(int input, Size size) const {
  const v1::TensorBounds& bounds = this->bounds(input);
  const auto given = given_.find(input);
  if (given != given_.end() && (size == Size::kLargest || bounds.dims().empty()))
    return given->second;
  std::vector<int64_t> dims(bounds.dims().begin(), bounds.dims().end());
  for (int axis = 0; axis < bounds.dims_size(); ++axis) {
    if (const auto length = lengths_.find({input, axis}); length != lengths_.end()) {
      dims[axis] = LengthAt(length->second, size);
    } else if (bounds.kinds(axis) != v1::DIM_KIND_CONSTANT) {
      dims[axis] = Scaled(Largest({input, axis}), size);
    }
  }
  return dims;
}

}  // namespace kerf::cli
