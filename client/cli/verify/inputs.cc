#include "client/cli/verify/inputs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <ranges>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/limits.h"
#include "base/status.h"
#include "base/suggest.h"
#include "client/cli/output.h"
#include "client/cli/verify/sizes.h"

namespace kerf::cli {
namespace {

// The standard's distributions differ between libraries, but its engines do not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  double Between(double low, double high) {
    return low + ((high - low) * std::ldexp(static_cast<double>(engine_() >> 11), -53));
  }
  int64_t Below(int64_t high) {
    return static_cast<int64_t>(engine_() % std::max<int64_t>(high, 1));
  }

 private:
  std::mt19937_64 engine_;
};

// What the ops that read an integer tensor need of it. Without any, it gets 0 and 1, which suit
// nearly every table.
struct Needs {
  std::optional<int64_t> below;
  // For lengths and offsets: the tensor whose rows they divide.
  std::optional<int> sum_to_rows_of;
  bool is_offsets = false;
};

// No op of the main graph shows what a loop over bags reads.
void AddNeedsOfLookups(const v1::Explanation& net, std::map<int, Needs>& needs) {
  std::map<std::string_view, int> ids;
  for (int id = 0; id < net.tensors_size(); ++id) ids[net.tensors(id).name()] = id;
  for (const v1::Explanation::Lookup& lookup : net.lookups()) {
    if (!ids.contains(lookup.offsets()) || !ids.contains(lookup.indices())) continue;
    const int indices = ids[lookup.indices()];
    needs[ids[lookup.offsets()]] = {.sum_to_rows_of = indices, .is_offsets = true};
    if (!ids.contains(lookup.table()) || net.tensors(ids[lookup.table()]).dims().empty()) continue;
    const int64_t rows = net.tensors(ids[lookup.table()]).dims(0);
    needs[indices].below = std::min(rows, needs[indices].below.value_or(rows));
  }
}

std::map<int, Needs> FindNeeds(const v1::Explanation& net) {
  const std::set<int> weights(net.weights().begin(), net.weights().end());
  std::map<int, Needs> needs;
  const auto index_into = [&](int indices, int table) {
    const auto& dims = net.tensors(table).dims();
    if (dims.empty() || !weights.contains(table)) return;
    const int64_t rows = dims.size() <= 2 ? dims[0] : std::ranges::min(dims);
    needs[indices].below = std::min(rows, needs[indices].below.value_or(rows));
  };
  for (const v1::Explanation::Op& op : net.ops()) {
    const auto& inputs = op.inputs();
    const std::string_view type = op.type();
    if (const int at = absl::StrContains(type, "Weighted") ? 2 : 1;
        type.starts_with("SparseLengths") && inputs.size() > at + 1) {
      index_into(inputs[at], inputs[0]);
      needs[inputs[at + 1]].sum_to_rows_of = inputs[at];
    } else if (inputs.size() < 2 || type == "LengthsTile" || type == "LengthsGather") {
      continue;
    } else if (type.starts_with("Lengths")) {
      needs[*inputs.rbegin()].sum_to_rows_of = inputs[0];
    } else if (type == "PackSegments") {
      needs[inputs[0]].sum_to_rows_of = inputs[1];
    } else if (type == "Gather") {
      index_into(inputs[1], inputs[0]);
    }
  }
  AddNeedsOfLookups(net, needs);
  return needs;
}

// About even, with some rows empty.
Tensor DrawLengths(DType dtype, int64_t rows, int64_t total, Random& random) {
  int64_t moved = 0;
  return Generate(dtype, {rows}, [&](int64_t row) {
    const int64_t even = (total / rows) + (row < total % rows ? 1 : 0);
    if (row % 2 == 1) return even + moved;
    moved = row + 1 < rows ? random.Below(even + 1) : 0;
    return even - moved;
  });
}

Tensor DrawOffsets(DType dtype, int64_t rows, int64_t total, Random& random) {
  const std::vector lengths = DrawLengths(DType::kInt64, rows, total, random).Elements<int64_t>();
  int64_t start = 0;
  return Generate(dtype, {rows},
                  [&](int64_t row) { return std::exchange(start, start + lengths[row]); });
}

// Matrices keep their inputs' scale. Vectors are positive, since they may be variances.
absl::StatusOr<Tensor> DrawWeight(const v1::Weight& weight, Random& random) {
  Tensor tensor{DTypeNamed(weight.dtype()).value_or(DType::kFloat32),
                {weight.dims().begin(), weight.dims().end()},
                std::string(weight.values())};
  if (weight.has_values()) return tensor;
  if (tensor.type().MaxBytes() > kMaxMessageBytes) {
    return Invalid(
        "weight %s is too large to make up; give an init net, or a spec with a smaller one",
        Quote(weight.name()));
  }
  if (!IsFloat(tensor.dtype)) {
    // The bytes of a quantized table also spell its scales, which these keep finite.
    const int64_t high = Info(tensor.dtype).bits == 8 && tensor.dtype != DType::kBool ? 64 : 2;
    return Generate(tensor.dtype, tensor.dims, [&](int64_t) { return random.Below(high); });
  }
  if (tensor.dims.size() < 2)
    return Generate(tensor.dtype, tensor.dims, [&](int64_t) { return random.Between(0.25, 0.75); });
  const double reach =
      std::sqrt(3.0 * static_cast<double>(tensor.dims[0]) / static_cast<double>(CountOf(tensor)));
  return Generate(tensor.dtype, tensor.dims,
                  [&](int64_t) { return random.Between(-reach, reach); });
}

// NumPy's defaults are float64 and int64, whatever a net takes.
absl::StatusOr<Tensor> Converted(Tensor given, DType dtype) {
  if (given.dtype == dtype) return given;
  Tensor converted = Generate(dtype, given.dims, [&](int64_t i) { return ElementOf(given, i); });
  for (int64_t i = 0, count = IsFloat(dtype) ? 0 : CountOf(given); i < count; ++i) {
    const long double element = ElementOf(given, i);
    if (ElementOf(converted, i) != element || (dtype == DType::kBool && element > 1))
      return Invalid("it has %Lg, which %s cannot hold", element, Info(dtype).name);
  }
  return converted;
}

class InputMaker {
 public:
  InputMaker(const Job& job, const v1::Explanation& net, Trials::Integers integers, Random& random)
      : job_(job),
        net_(net),
        sizes_(job, net),
        needs_(FindNeeds(net)),
        integers_(integers),
        random_(random) {}

  // Names and paths may both hold '=', so the longest name that fits is the one.
  absl::Status Give(std::string_view flag) {
    std::map<std::string_view, int> inputs;
    for (const int id : net_.inputs()) inputs[net_.tensors(id).name()] = id;
    for (size_t at = flag.rfind('='); at > 0 && at != std::string_view::npos;
         at = flag.rfind('=', at - 1)) {
      if (const auto input = inputs.find(flag.substr(0, at)); input != inputs.end())
        return Within("--feed " + Quote(input->first), Give(input->second, flag.substr(at + 1)));
    }
    const std::string_view name = flag.substr(0, flag.rfind('='));
    return Invalid("--feed names %s, but the net has no such input%s", Quote(name),
                   DidYouMean(name, std::views::keys(inputs)));
  }

  // `optional` are inputs that have a value already.
  absl::StatusOr<Trial> Make(Size size, const std::set<std::string>& optional) {
    std::set<int> read(net_.outputs().begin(), net_.outputs().end());
    for (const v1::Explanation::Op& op : net_.ops())
      read.insert(op.inputs().begin(), op.inputs().end());
    Trial trial;
    for (const int id : net_.inputs()) {
      const v1::TensorBounds& bounds = net_.tensors(id);
      const std::string name(bounds.name());
      const bool needless =
          optional.contains(name) || (bounds.dtype().empty() && !read.contains(id));
      if (needless && !given_.contains(id) && !given_strings_.contains(id)) continue;
      if (bounds.dtype() == kStrings) {
        KERF_ASSIGN_OR_RETURN(trial.strings[name], MakeStrings(id, size));
      } else {
        KERF_ASSIGN_OR_RETURN(trial.inputs.emplace_back(name, Tensor()).second, Make(id, size));
      }
    }
    return trial;
  }

 private:
  // How ONNX's text syntax has a tensor of them, without a shape.
  static constexpr std::string_view kStrings = "string[]";

  absl::Status Give(int id, const std::filesystem::path& path) {
    const v1::TensorBounds& bounds = sizes_.bounds(id);
    const auto misfit = [&](const std::string& given) {
      return Invalid("%s is %s, but the input is %s", Quote(path.string()), given, Shown(bounds));
    };
    if (bounds.dtype() == kStrings) {
      KERF_ASSIGN_OR_RETURN(given_strings_[id], ReadNpyOfStrings(path));
      const std::vector<int64_t>& dims = given_strings_[id].dims;
      return sizes_.Give(id, dims) ? absl::OkStatus()
                                   : misfit("string[" + absl::StrJoin(dims, ",") + "]");
    }
    KERF_RETURN_IF_ERROR(CheckIsTensor(bounds));
    KERF_ASSIGN_OR_RETURN(Tensor tensor, ReadNpy(path));
    if (!sizes_.Give(id, tensor.dims)) return misfit(Describe(tensor.dtype, tensor.dims));
    const DType dtype = DTypeNamed(bounds.dtype()).value_or(tensor.dtype);
    KERF_ASSIGN_OR_RETURN(given_[id], Converted(std::move(tensor), dtype));
    return absl::OkStatus();
  }

  static std::string Shown(v1::TensorBounds bounds) {
    if (bounds.dtype() == kStrings) bounds.set_dtype("string");
    return FormatBounds(bounds);
  }

  static absl::Status CheckIsTensor(const v1::TensorBounds& bounds) {
    if (bounds.dtype().empty() || DTypeNamed(bounds.dtype())) return absl::OkStatus();
    return Unsupported(
        "input %s is %s, and 'kerf verify' can feed only tensors of numbers or strings",
        Quote(bounds.name()), Printable(bounds.dtype()));
  }

  static absl::Status NoShape(const v1::TensorBounds& bounds) {
    return Invalid(
        "cannot make up input %s, which is %s; give --input NAME=DIMS or --feed NAME=FILE.npy",
        Quote(bounds.name()), Shown(bounds));
  }

  // Words that the model knows or, without any, numbers, which a Cast can read too.
  absl::StatusOr<Strings> MakeStrings(int id, Size size) {
    constexpr int64_t kMostStrings = 1 << 24;
    Strings strings{sizes_.DimsOf(id, size)};
    if (given_strings_.contains(id)) return Crop(given_strings_[id], strings.dims);
    if (sizes_.bounds(id).unranked()) return NoShape(sizes_.bounds(id));
    const int64_t count = ByteSize(DType::kUInt8, strings.dims).value_or(kUnbounded);
    if (count > kMostStrings)
      return Invalid("input %s would have over %d strings; lower the bounds",
                     Quote(sizes_.bounds(id).name()), kMostStrings);
    const std::vector<std::string>& words = job_.onnx->vocabulary();
    for (int64_t i = 0; i < count; ++i) {
      strings.elements.push_back(words.empty() ? std::to_string(random_.Below(2))
                                               : words[random_.Below(std::ssize(words))]);
    }
    return strings;
  }

  absl::StatusOr<Tensor> Make(int id, Size size) {
    const v1::TensorBounds& bounds = sizes_.bounds(id);
    const Needs& needs = needs_[id];
    const std::vector<int64_t> dims = sizes_.DimsOf(id, size);
    const std::vector<int64_t> divided =
        needs.sum_to_rows_of ? sizes_.DimsOf(*needs.sum_to_rows_of, size) : std::vector<int64_t>();
    const bool is_lengths = dims.size() == 1 && !divided.empty();
    // The first of some given lengths would not add up to a shorter list.
    if (given_.contains(id) && (size == Size::kLargest || !is_lengths))
      return Crop(given_[id], dims);
    const std::optional<DType> dtype = DTypeNamed(bounds.dtype());
    KERF_RETURN_IF_ERROR(CheckIsTensor(bounds));
    if (!dtype || bounds.unranked()) return NoShape(bounds);
    if (ByteSize(*dtype, dims).value_or(kUnbounded) > kMaxMessageBytes) {
      return Invalid("input %s would be %s, past the %s that one run may have; lower the bounds",
                     Quote(bounds.name()), Describe(*dtype, dims), FormatBytes(kMaxMessageBytes));
    }
    // With holes in a mask, attention has rows that see nothing, and answers that mean nothing.
    const bool is_mask = job_.onnx && IsMask(bounds.name());
    if (is_lengths && needs.is_offsets) return DrawOffsets(*dtype, dims[0], divided[0], random_);
    if (is_mask || (integers_ == Trials::Integers::kOnes && !IsFloat(*dtype) && !needs.below))
      return Generate(*dtype, dims, [](int64_t) { return 1; });
    if (IsFloat(*dtype))
      return Generate(*dtype, dims, [&](int64_t) { return random_.Between(-2, 2); });
    if (is_lengths) return DrawLengths(*dtype, dims[0], divided[0], random_);
    return Generate(*dtype, dims, [&](int64_t) { return random_.Below(needs.below.value_or(2)); });
  }

  const Job& job_;
  const v1::Explanation& net_;
  InputSizes sizes_;
  std::map<int, Needs> needs_;
  Trials::Integers integers_;
  Random& random_;
  std::map<int, Tensor> given_;
  std::map<int, Strings> given_strings_;
};

}  // namespace

absl::StatusOr<Trials> Trials::Make(const Flags& flags, const Job& job,
                                    const v1::Explanation& explanation, Integers integers) {
  Trials trials;
  Random random(flags.seed);
  std::set<std::string> filled = job.onnx ? job.onnx->initializers() : std::set<std::string>();
  for (const caffe2::OperatorDef& op : job.init_net.op())
    filled.insert(op.output().begin(), op.output().end());
  for (const v1::Weight& weight : job.request.weights()) {
    if (!filled.emplace(weight.name()).second) continue;
    KERF_ASSIGN_OR_RETURN(trials.weights.emplace_back(weight.name(), Tensor()).second,
                          DrawWeight(weight, random));
  }
  // What an init net has for a Caffe2 input is only a placeholder.
  for (const v1::TensorBounds& hint : job.request.inputs()) filled.erase(std::string(hint.name()));

  InputMaker maker(job, explanation, integers, random);
  for (const std::string& flag : flags.feeds) KERF_RETURN_IF_ERROR(maker.Give(flag));
  for (const auto& [size, name] : {std::pair(Size::kLargest, "largest"),
                                   {Size::kMiddle, "middle"},
                                   {Size::kSmallest, "smallest"}}) {
    KERF_ASSIGN_OR_RETURN(Trial trial, maker.Make(size, filled));
    trial.size = name;
    const auto dims = [](const auto& input) { return input.second.dims; };
    const bool repeats = !trials.runs.empty() &&
                         std::ranges::equal(trial.inputs, trials.runs[0].inputs, {}, dims, dims) &&
                         std::ranges::equal(trial.strings, trials.runs[0].strings, {}, dims, dims);
    if (!repeats) trials.runs.insert(trials.runs.begin(), std::move(trial));
  }
  return trials;
}

}  // namespace kerf::cli
