#include "client/cli/tune/samples.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/digest.h"
#include "base/status.h"
#include "base/suggest.h"
#include "base/text.h"
#include "client/cli/net_file.h"
#include "client/cli/output.h"
#include "client/cli/overwrite.h"
#include "client/cli/tune/npz.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

// One input's samples. An array of strings has their indices as its elements.
struct Array {
  const v1::TensorBounds* input;
  Tensor tensor;
  std::optional<std::vector<std::string>> strings;
  // Those of one request.
  std::vector<int64_t> dims;
  int64_t requests = 1;

  void AddRequest(int64_t index, Trial& trial) const {
    const size_t size = tensor.bytes.size() / requests;
    Tensor part{tensor.dtype, dims, tensor.bytes.substr(index * size, size)};
    if (!strings) {
      trial.inputs.emplace_back(input->name(), std::move(part));
      return;
    }
    Strings& texts = trial.strings[input->name()] = {dims};
    for (const int64_t at : part.Elements<int64_t>()) texts.elements.push_back((*strings)[at]);
  }
};

bool IsFixed(const v1::TensorBounds& input, int axis) {
  return input.kinds(axis) == v1::DIM_KIND_CONSTANT;
}

bool Fits(const v1::TensorBounds& input, std::span<const int64_t> dims) {
  if (input.unranked()) return true;
  if (input.dims_size() != std::ssize(dims)) return false;
  for (int axis = 0; axis < input.dims_size(); ++axis) {
    const int64_t bound = input.dims(axis);
    if (IsFixed(input, axis) ? dims[axis] != bound : bound >= 0 && dims[axis] > bound) return false;
  }
  return true;
}

// A request has one row, or as many as the input is fixed to. With one more axis than the input,
// the array is a stack of whole requests.
void SplitIntoRequests(Array& array) {
  const v1::TensorBounds& input = *array.input;
  if (array.dims.empty()) return;
  array.requests = array.dims[0];
  if (!input.unranked() && std::ssize(array.dims) == input.dims_size() + 1) {
    array.dims.erase(array.dims.begin());
    return;
  }
  const int64_t rows = input.dims_size() > 0 && IsFixed(input, 0) ? input.dims(0) : 1;
  if (rows == 0 || array.requests % rows != 0) return;
  array.requests /= rows;
  array.dims[0] = rows;
}

Digest DigestOf(const Trial& trial) {
  Hasher hasher;
  for (const auto& [name, tensor] : trial.inputs)
    hasher.Field(name).Field(absl::StrJoin(tensor.dims, ",")).Field(tensor.bytes);
  for (const auto& [name, strings] : trial.strings) {
    for (const std::string& text : strings.elements) hasher.Field(text);
  }
  return hasher.Finish();
}

class SampleReader {
 public:
  SampleReader(const Job& job, const v1::Explanation& explanation) : job_(job) {
    for (const int id : explanation.inputs())
      inputs_[explanation.tensors(id).name()] = &explanation.tensors(id);
  }

  absl::Status Add(const fs::path& file, bool is_one_request) {
    KERF_RETURN_IF_ERROR(RefuseLfsPointer(file));
    return Within(Quote(file.string()), AddArrays(file, is_one_request));
  }

  std::vector<Trial> samples;
  // With repeats, and with those that were left out.
  size_t seen = 0;

 private:
  absl::Status AddArrays(const fs::path& file, bool is_one_request) {
    KERF_ASSIGN_OR_RETURN(auto files, ReadNpz(file, bytes_left_));
    KERF_RETURN_IF_ERROR(MatchNames(files));
    std::vector<Array> arrays;
    for (auto& [name, bytes] : files) {
      absl::StatusOr<Array> array = Parse(name, std::exchange(bytes, {}), is_one_request);
      if (!array.ok()) return Within("array " + Quote(name), array.status());
      const Array& added = arrays.emplace_back(*std::move(array));
      if (added.requests != arrays[0].requests) {
        return Invalid(
            "array %s has %s and %s has %d; for inputs of different lengths, give a folder with a "
            "file for each request",
            Quote(name), Count(added.requests, "sample"), Quote(arrays[0].input->name()),
            arrays[0].requests);
      }
    }
    const size_t count = arrays.empty() ? 0 : arrays[0].requests;
    seen += count;
    for (const size_t index : SpreadOver(count, kMostSamples)) {
      Trial trial{absl::StrCat("sample-", samples.size())};
      for (const Array& array : arrays) array.AddRequest(static_cast<int64_t>(index), trial);
      // A repeat that was held back would prove nothing.
      if (digests_.insert(DigestOf(trial)).second) samples.push_back(std::move(trial));
    }
    return absl::OkStatus();
  }

  absl::Status MatchNames(std::map<std::string, std::string>& files) const {
    std::vector<std::string> needed;
    for (const auto& [name, input] : inputs_) {
      if (!job_.onnx || !job_.onnx->initializers().contains(name)) needed.push_back(name);
    }
    // As numpy.savez calls an array that was given no name.
    if (needed.size() == 1 && files.size() == 1 && files.contains("arr_0"))
      files = {{needed[0], std::move(files["arr_0"])}};
    for (const auto& [name, bytes] : files) {
      if (inputs_.contains(name)) continue;
      return Invalid("array %s is no input of the model, which takes %s%s", Quote(name),
                     Printable(absl::StrJoin(needed, ", ")), DidYouMean(name, needed));
    }
    for (const std::string& name : needed) {
      if (!files.contains(name)) return Invalid("it has no array for the input %s", Quote(name));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Array> Parse(const std::string& name, std::string_view bytes,
                              bool is_one_request) const {
    Array array{inputs_.at(name)};
    const v1::TensorBounds& input = *array.input;
    if (job_.onnx && job_.onnx->inputs().contains(name) &&
        job_.onnx->inputs().at(name).is_strings) {
      KERF_ASSIGN_OR_RETURN(Strings strings, ParseNpyOfStrings(bytes));
      array.tensor = Generate(DType::kInt64, strings.dims, [](int64_t i) { return i; });
      array.strings = std::move(strings.elements);
    } else {
      KERF_ASSIGN_OR_RETURN(array.tensor, ParseNpy(bytes));
      if (const std::string_view dtype = Info(array.tensor.dtype).name;
          !input.dtype().empty() && dtype != input.dtype())
        return Invalid("it is %s, but the input is %s; save it with astype", dtype,
                       Printable(input.dtype()));
    }
    array.dims = array.tensor.dims;
    if (!is_one_request) SplitIntoRequests(array);
    if (input.dtype().empty() || Fits(input, array.dims)) return array;
    return Invalid("a sample of it has the shape [%s], which does not fit the input, %s",
                   absl::StrJoin(array.dims, ","), Printable(FormatBounds(input)));
  }

  const Job& job_;
  std::map<std::string, const v1::TensorBounds*> inputs_;
  std::set<Digest> digests_;
  int64_t bytes_left_ = kMostSampleBytes;
};

// Archivers and file managers leave hidden files beside them.
std::vector<fs::path> ArchivesIn(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && absl::EndsWithIgnoreCase(name, ".npz")) files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::vector<size_t> SpreadOver(size_t count, size_t most) {
  std::vector<size_t> indices(std::min(count, most));
  for (size_t i = 0; i < indices.size(); ++i)
    indices[i] = (count / indices.size() * i) + (count % indices.size() * i / indices.size());
  return indices;
}

absl::StatusOr<std::vector<Trial>> ReadSamples(const Flags& flags, const Job& job,
                                               const v1::Explanation& explanation) {
  SampleReader reader(job, explanation);
  const std::string source = Quote(flags.samples.string());
  if (std::error_code error; fs::is_directory(flags.samples, error)) {
    const std::vector<fs::path> files = ArchivesIn(flags.samples);
    if (files.empty()) return Invalid("%s has no .npz file", source);
    KERF_RETURN_IF_ERROR(RefuseOverwrite(OutputsOf(flags), files));
    for (const size_t index : SpreadOver(files.size(), kMostSamples))
      KERF_RETURN_IF_ERROR(reader.Add(files[index], /*is_one_request=*/true));
    reader.seen = files.size();
  } else {
    KERF_RETURN_IF_ERROR(reader.Add(flags.samples, /*is_one_request=*/false));
  }
  if (reader.samples.size() < 2) {
    return Invalid(
        "%s has %s%s, which is too few to hold some back for the check; give at least 2, and "
        "better 32 or more",
        source, Count(std::ssize(reader.samples), "sample"),
        reader.seen > 1 ? " apart from repeats" : "");
  }
  if (reader.seen > kMostSamples)
    PrintWarning(absl::StrCat("of the ", reader.seen, " samples, ", kMostSamples, " are used"));
  return std::move(reader.samples);
}

}  // namespace kerf::cli
