#include "server/tenant/padding_trial.h"

#include <algorithm>
#include <array>
#include <future>
#include <numeric>
#include <random>

#include "absl/strings/match.h"
#include "base/elements.h"
#include "base/status.h"
#include "base/text.h"
#include "kerf/payload/v1/batching.pb.h"
#include "server/batching/batch.h"

namespace kerf {
namespace {

using payload::v1::Batching;
using Tensors = std::vector<Tensor>;

// A short request and a long one. Some models take no very short one.
constexpr std::array<std::array<int64_t, 2>, 6> kLengths = {
    {{1, 2}, {2, 7}, {5, 6}, {9, 16}, {13, 61}, {48, 128}}};
// For a size that is neither padded nor the batch.
constexpr int64_t kOtherSize = 32;
// Of one input. A batch holds no more.
constexpr int64_t kMostBytes = int64_t{32} << 20;

bool HoldsFloats(DType dtype) { return absl::StrContains(Info(dtype).name, "float"); }

std::vector<double> NumbersOf(DType dtype, std::string_view bytes) {
  std::vector<double> numbers;
  for (size_t at = 0; at < bytes.size(); at += Info(dtype).bits / 8)
    numbers.push_back(DecodeElement(dtype, &bytes[at]));
  return numbers;
}

std::vector<TensorView> ViewsOf(const Tensors& tensors) {
  std::vector<TensorView> views;
  for (const Tensor& tensor : tensors)
    views.push_back({"", tensor.dtype, tensor.dims, tensor.bytes});
  return views;
}

// The largest difference, if it is more than rounding explains.
std::optional<double> DifferenceOf(const Tensor& apart, const Block& joined) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::vector<double> expected = NumbersOf(apart.dtype, apart.bytes);
  const std::vector<double> actual = NumbersOf(apart.dtype, joined.Packed());
  double scale = 0;
  double most = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected[i])) scale = std::max(scale, std::abs(expected[i]));
    if (expected[i] == actual[i] || (std::isnan(expected[i]) && std::isnan(actual[i]))) continue;
    const double difference = std::abs(expected[i] - actual[i]);
    most = std::max(most, std::isnan(difference) ? kInfinity : difference);
  }
  const double tolerance = Info(apart.dtype).bits == 16 ? 1e-2 : 1e-4;
  return most > (HoldsFloats(apart.dtype) ? tolerance * scale : 0) ? std::optional(most)
                                                                   : std::nullopt;
}

class Trial {
 public:
  Trial(const std::shared_ptr<const Version>& version, GraphLoader& loader,
        const Cancelled& cancelled)
      : version_(version),
        loader_(loader),
        cancelled_(cancelled),
        recipe_(*version->source().recipe),
        signature_(version->source().signature) {}

  absl::Status Run() {
    absl::Status failure =
        Invalid("its bounds leave no room for two requests of different lengths");
    // An integer input gets 1, which is a valid id and a mask's "yes". If that fails, one input
    // after another gets 0, as for a model that has only one type of token.
    for (int zeroed = -1; zeroed < std::ssize(signature_.inputs); ++zeroed) {
      bool has_compared = false;
      for (const auto [shorter, longer] : kLengths) {
        const std::array requests = {Draw(std::min(shorter, LengthBound() - 1), zeroed),
                                     Draw(std::min(longer, LengthBound()), zeroed)};
        KERF_ASSIGN_OR_RETURN(const bool compared, Compare(requests, failure));
        has_compared |= compared;
      }
      if (has_compared) return absl::OkStatus();
    }
    return Invalid("--pad could not be checked on real runs: %s",
                   version_->source().op_names.RestoreIn(failure.message()));
  }

 private:
  int64_t LengthBound() const {
    int64_t bound = kUnbounded;
    for (const Batching::Variable& variable : recipe_.message().variables()) {
      if (variable.kind() == Batching::KIND_PADDED) bound = std::min(bound, variable.bound());
    }
    return bound;
  }

  Tensors Draw(int64_t length, int zeroed) {
    const Batching& recipe = recipe_.message();
    Extents extents;
    for (const Batching::Variable& variable : recipe.variables()) {
      const int64_t other = variable.kind() == Batching::KIND_UNSPECIFIED
                                ? std::min(kOtherSize, variable.bound())
                                : 1;
      extents.push_back(variable.kind() == Batching::KIND_PADDED ? length : other);
    }
    Tensors inputs;
    for (int i = 0; i < recipe.inputs_size(); ++i) {
      Tensor& input = inputs.emplace_back(signature_.inputs[i].type.dtype);
      for (const Batching::Size& size : recipe.inputs(i).dims())
        input.dims.push_back(Evaluate(size, extents));
      DrawElements(recipe.inputs(i), i == zeroed, input);
    }
    return inputs;
  }

  void DrawElements(const Batching::Input& recipe, bool is_zeroed, Tensor& input) {
    const bool is_offsets = recipe.contents() > Batching::CONTENTS_LENGTHS;
    // It must differ from the padding, or a model that reads that would pass.
    const bool pads_with_one = recipe.fill() == EncodeElement(input.dtype, 1);
    // A mask of floats has no axis for features, and takes nothing between 0 and 1.
    const bool is_mask =
        input.dims.size() == 2 && !recipe.fill().empty() && signature_.inputs.size() > 1;
    const int64_t size = ByteSize(input.dtype, input.dims).value_or(0);
    std::uniform_real_distribution<double> floats(-1, 1);
    for (int64_t i = 0; std::ssize(input.bytes) < size && size <= kMostBytes; ++i) {
      double number = is_zeroed || pads_with_one ? 0 : 1;
      if (is_offsets) number = static_cast<double>(i);
      if (recipe.has_axis() && HoldsFloats(input.dtype) && !is_mask) number = floats(random_);
      input.bytes += EncodeElement(input.dtype, number).value_or(std::string(1, '\0'));
    }
  }

  // False if the requests are not ones that it takes. `failure` then says why.
  absl::StatusOr<bool> Compare(const std::array<Tensors, 2>& requests, absl::Status& failure) {
    const std::array views = {ViewsOf(requests[0]), ViewsOf(requests[1])};
    const std::optional<Extents> shorter = recipe_.Measure(views[0]);
    const std::optional<Extents> longer = recipe_.Measure(views[1]);
    if (!shorter || !longer) return false;
    Batch batch(recipe_, {views[0], *shorter});
    if (!batch.TryAdd({views[1], *longer})) return false;
    std::array<Tensors, 2> apart;
    for (size_t i = 0; i < apart.size(); ++i) {
      absl::StatusOr<Tensors> outputs = Execute(requests[i]);
      if (absl::IsInvalidArgument(outputs.status())) {
        failure = outputs.status();
        return false;
      }
      KERF_ASSIGN_OR_RETURN(apart[i], std::move(outputs));
    }
    Tensors inputs;
    for (const TensorView& view : batch.Inputs()) {
      Tensor& input =
          inputs.emplace_back(view.dtype, std::vector(view.dims.begin(), view.dims.end()));
      input.bytes.resize(ByteSize(view.dtype, view.dims).value_or(0));
      batch.WriteInput(inputs.size() - 1, input.bytes);
    }
    const absl::StatusOr<Tensors> joined = Execute(inputs);
    if (!joined.ok()) return Within("--pad makes a run fail", joined.status());
    KERF_RETURN_IF_ERROR(CheckSame(batch, apart, ViewsOf(*joined)));
    return true;
  }

  absl::Status CheckSame(const Batch& batch, const std::array<Tensors, 2>& apart,
                         std::span<const TensorView> joined) const {
    for (size_t member = 0; member < apart.size(); ++member) {
      for (size_t i = 0; i < joined.size(); ++i) {
        const std::optional<Block> part = batch.PartOf(member, i, joined[i]);
        const Tensor& expected = apart[member][i];
        const std::string name = Quote(signature_.outputs[i].name);
        if (!part || part->dims != expected.dims)
          return Invalid("--pad changes the shape of output %s", name);
        if (const std::optional<double> difference = DifferenceOf(expected, *part)) {
          return Invalid(
              "--pad changes the answers: output %s differs by %.3g on a padded request; pad with "
              "values that the model ignores, as through its attention mask, or do without",
              name, *difference);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Tensors> Execute(const Tensors& inputs) {
    std::vector<uint32_t> all(signature_.outputs.size());
    std::iota(all.begin(), all.end(), 0);
    auto result = std::make_shared<std::promise<absl::StatusOr<Tensors>>>();
    const auto done = [result](const absl::StatusOr<std::span<const Block>>& blocks) {
      Tensors outputs;
      for (const Block& block : blocks.value_or(std::span<const Block>()))
        outputs.push_back({block.dtype, block.dims, block.Packed()});
      result->set_value(blocks.ok() ? absl::StatusOr<Tensors>(std::move(outputs))
                                    : blocks.status());
    };
    std::future<absl::StatusOr<Tensors>> answer = result->get_future();
    loader_.runtime().Submit(
        {loader_.LoadableOf(version_), ViewsOf(inputs), all, cancelled_, done});
    return answer.get();
  }

  const std::shared_ptr<const Version>& version_;
  GraphLoader& loader_;
  const Cancelled& cancelled_;
  const JoinRecipe& recipe_;
  const Signature& signature_;
  // So that equal transforms get equal verdicts.
  std::mt19937_64 random_{std::hash<std::string>()(version_->current_id)};
};

}  // namespace

absl::Status TryPadding(const std::shared_ptr<const Version>& version, GraphLoader& loader,
                        const Cancelled& cancelled) {
  return Trial(version, loader, cancelled).Run();
}

}  // namespace kerf
