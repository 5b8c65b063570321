#include "client/cli/explain/fold.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "kerf/v1/compiler.pb.h"

namespace kerf::cli {
namespace {

// A net of up to this many ops is not folded, and a larger one gets about as many boxes.
constexpr int kBoxes = 32;
constexpr size_t kMostRuns = 100;
// Folding fewer ops hides more than it saves.
constexpr int kShortestFold = 4;

// By op: how many earlier results it or a later op reads.
std::vector<int> LiveBefore(const v1::Explanation& explanation) {
  std::vector<int> last_reader(explanation.tensors_size(), -1);
  for (int i = 0; i < explanation.ops_size(); ++i) {
    for (const int id : explanation.ops(i).inputs()) last_reader[id] = i;
  }
  std::vector<int> live(explanation.ops_size() + 1);
  for (int i = 0; i < explanation.ops_size(); ++i) {
    for (const int id : explanation.ops(i).outputs()) {
      if (last_reader[id] <= i) continue;
      ++live[i + 1];
      --live[last_reader[id] + 1];
    }
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

std::vector<Box> RunsOfOnePlace(const v1::Explanation& explanation) {
  std::vector<Box> runs;
  for (int i = 0; i < explanation.ops_size(); ++i) {
    if (i == 0 || PlaceOf(explanation, i) != PlaceOf(explanation, i - 1)) runs.push_back({i});
    runs.back().end = i + 1;
  }
  return runs;
}

// Into boxes of about `size` ops.
void Split(Box run, int size, const std::vector<int>& live, std::vector<Box>& boxes) {
  while (run.size() > size + (size / 2)) {
    const int even = run.begin + size;
    const auto cost = [&](int at) { return std::pair(live[at], std::abs(at - even)); };
    const int end =
        std::ranges::min(std::views::iota(even - (size / 2), even + (size / 2) + 1), {}, cost);
    boxes.push_back({std::exchange(run.begin, end), end});
  }
  boxes.push_back(run);
}

}  // namespace

int PlaceOf(const v1::Explanation& explanation, int op) {
  return explanation.ops(op).has_partition() ? explanation.ops(op).partition() : -1;
}

std::vector<Box> Fold(const v1::Explanation& explanation) {
  const int count = explanation.ops_size();
  std::vector<Box> runs = RunsOfOnePlace(explanation);
  if (runs.size() > kMostRuns) runs = {{0, count}};
  const int size = count <= kBoxes ? 1 : std::max(kShortestFold, (count + kBoxes - 1) / kBoxes);
  const std::vector<int> live = LiveBefore(explanation);
  std::vector<Box> boxes;
  for (const Box& run : runs) {
    const bool unfold = run.size() < kShortestFold && std::ssize(runs) <= kBoxes;
    Split(run, unfold ? 1 : size, live, boxes);
  }
  return boxes;
}

}  // namespace kerf::cli
