#include "server/batching/recipe.h"

#include <algorithm>
#include <cstring>

#include "kerf/payload/v1/batching.pb.h"

namespace kerf {
namespace {

using payload::v1::Batching;

// Products of two sizes then cannot overflow.
constexpr int64_t kMostSize = INT32_MAX;
constexpr int64_t kUnsolved = -1;

// A payload comes from a caller.
bool IsWellFormed(const Batching& recipe) {
  const auto is_variable = [&](int index) { return index >= 0 && index < recipe.variables_size(); };
  const auto is_size = [&](const Batching::Size& size) {
    return is_variable(size.variable()) && std::min(size.factor(), size.offset()) >= 0 &&
           std::max(size.factor(), size.offset()) <= kMostSize;
  };
  const auto is_input = [&](const Batching::Input& input) {
    const bool divides = input.contents() != Batching::CONTENTS_UNSPECIFIED;
    return std::ranges::all_of(input.dims(), is_size) &&
           std::ranges::all_of(input.lists(), is_size) &&
           (input.has_axis() ? input.axis() >= 0 && input.axis() < input.dims_size() : !divides);
  };
  const auto is_output = [&](const Batching::Output& output) {
    return output.axis() >= 0 && is_variable(output.variable()) &&
           std::ranges::all_of(output.dims(), is_size);
  };
  return std::ranges::all_of(recipe.inputs(), is_input) &&
         std::ranges::all_of(recipe.outputs(), is_output);
}

bool Solve(const Batching::Input& input, std::span<const int64_t> dims, Extents& extents) {
  if (std::ssize(dims) != input.dims_size()) return false;
  for (int axis = 0; axis < input.dims_size(); ++axis) {
    const Batching::Size& size = input.dims(axis);
    if (dims[axis] < size.offset() || dims[axis] > kMostSize) return false;
    int64_t& extent = extents[size.variable()];
    if (size.factor() != 0 && extent == kUnsolved)
      extent = (dims[axis] - size.offset()) / size.factor();
    if (Evaluate(size, extents) != dims[axis]) return false;
  }
  return true;
}

// Otherwise one request's indices would fall into another's bags.
template <typename Integer>
bool Covers(Batching::Contents contents, std::string_view bytes, int64_t list) {
  int64_t reached = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Integer)) {
    Integer number = 0;
    std::memcpy(&number, &bytes[at], sizeof(number));
    if (number < 0 || number > list) return false;
    const int64_t next = contents == Batching::CONTENTS_LENGTHS ? reached + number : number;
    if (next < reached || (contents != Batching::CONTENTS_LENGTHS && at == 0 && next != 0))
      return false;
    reached = next;
  }
  return reached == list || contents == Batching::CONTENTS_STARTS;
}

bool CoversItsLists(const Batching::Input& input, const TensorView& tensor,
                    const Extents& extents) {
  if (input.contents() == Batching::CONTENTS_UNSPECIFIED) return true;
  const bool is_wide = tensor.dtype == DType::kInt64;
  if (tensor.dims.size() != 1 || tensor.bytes.empty() ||
      (!is_wide && tensor.dtype != DType::kInt32))
    return false;
  if (input.lists().empty()) return input.contents() == Batching::CONTENTS_LENGTHS;
  const int64_t list = Evaluate(input.lists(0), extents);
  const auto is_as_long = [&](const Batching::Size& size) {
    return Evaluate(size, extents) == list;
  };
  return std::ranges::all_of(input.lists(), is_as_long) &&
         (is_wide ? Covers<int64_t> : Covers<int32_t>)(input.contents(), tensor.bytes, list);
}

}  // namespace

int64_t Evaluate(const Batching::Size& size, const Extents& extents) {
  return (size.factor() * extents[size.variable()]) + size.offset();
}

std::shared_ptr<const JoinRecipe> JoinRecipe::Parse(const std::string& bytes, size_t inputs,
                                                    size_t outputs) {
  auto message = std::make_shared<Batching>();
  if (!message->ParseFromString(bytes) || message->version() != Batching::VERSION_CURRENT ||
      std::cmp_not_equal(message->inputs_size(), inputs) ||
      std::cmp_not_equal(message->outputs_size(), outputs) || !IsWellFormed(*message))
    return nullptr;
  auto recipe = std::make_shared<JoinRecipe>();
  recipe->bytes_ = bytes;
  recipe->message_ = std::move(message);
  return recipe;
}

bool JoinRecipe::pads() const {
  return std::ranges::count(message_->variables(), Batching::KIND_PADDED,
                            &Batching::Variable::kind) > 0;
}

std::optional<Extents> JoinRecipe::Measure(std::span<const TensorView> inputs) const {
  Extents extents(message_->variables_size(), kUnsolved);
  for (int i = 0; i < message_->inputs_size(); ++i) {
    const TensorView& input = inputs[i];
    if (Info(input.dtype).bits < 8 ||
        ByteSize(input.dtype, input.dims) != std::ssize(input.bytes) ||
        !Solve(message_->inputs(i), input.dims, extents))
      return std::nullopt;
  }
  // Ops treat an empty tensor in ways of their own.
  for (int i = 0; i < message_->variables_size(); ++i) {
    if (extents[i] < (message_->variables(i).kind() == Batching::KIND_LIST ? 0 : 1))
      return std::nullopt;
  }
  for (int i = 0; i < message_->inputs_size(); ++i) {
    if (!CoversItsLists(message_->inputs(i), inputs[i], extents)) return std::nullopt;
  }
  return extents;
}

}  // namespace kerf
