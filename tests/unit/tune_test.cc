#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "client/cli/tune/blame.h"
#include "client/cli/tune/candidate.h"
#include "core/ir/text_form.h"
#include "core/model.h"

namespace kerf::cli {
namespace {

using testing::ElementsAre;

// Returns the number of measurements.
int RefineFully(Blame& blame, const std::vector<double>& errors, double target) {
  int measurements = 0;
  const auto measure = [&](std::span<const int> ops) {
    ++measurements;
    double sum = 0;
    for (const int op : ops) sum += errors[op];
    return sum;
  };
  for (bool more = true; more;) more = blame.Refine(target, measure).value();
  return measurements;
}

TEST(BlameTest, FindsFewCulpritsAmongManyInFewMeasurements) {
  std::vector<double> errors(256, 0.001);
  errors[17] = errors[200] = 50;
  Blame blame(std::vector<double>(256, 1), 100.254);
  EXPECT_LE(RefineFully(blame, errors, 1), 30);
  EXPECT_THAT(blame.Culprits(1), ElementsAre(17, 200));
}

TEST(BlameTest, LeavesTheCheaperOpExact) {
  Blame blame({100, 1}, 1.2);
  RefineFully(blame, {0.6, 0.6}, 1);
  EXPECT_THAT(blame.Culprits(1), ElementsAre(1));
}

TEST(BlameTest, WhatIsLeftMeetsTheTarget) {
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::lognormal_distribution<double> draw(-3, 2);
    std::vector<double> errors(1 + (random() % 60));
    std::vector<double> costs(errors.size());
    std::ranges::generate(errors, [&] { return draw(random); });
    std::ranges::generate(costs, [&] { return draw(random); });
    double left = std::reduce(errors.begin(), errors.end());
    Blame blame(costs, left);
    RefineFully(blame, errors, 1);
    const std::vector<int> culprits = blame.Culprits(1);
    for (const int op : culprits) left -= errors[op];
    EXPECT_LE(left, 1 + 1e-9) << seed;
    for (const int op : culprits) EXPECT_GT(left + errors[op], 1 - 1e-9) << seed;
  }
}

TEST(NoiseTest, AGainMustBeLargeAndSteady) {
  const std::vector<double> standard = {10, 20, 10, 10, 10};
  EXPECT_TRUE(IsClearlyFaster({9, 18, 9, 9, 30}, standard));
  EXPECT_FALSE(IsClearlyFaster({9.9, 19.9, 9.9, 9.9, 9.9}, standard));
  EXPECT_FALSE(IsClearlyFaster({5, 10, 5, 11, 11}, standard));
  EXPECT_FALSE(IsClearlyFaster({5}, standard));
}

TEST(PrecisionTest, ItIsPartOfAGraphsTextAndOfItsModel) {
  std::set<std::string> texts;
  for (const PrecisionInfo& info : kPrecisions) {
    Graph graph = ParseGraph(R"(opset "" 17 input %x: float32[2,2] weight %w: float32[2,2]
                                %y: float32[2,2] = MatMul(%x, %w) return %y)")
                      .value();
    graph.value(graph.weights()[0]).precision = info.precision;
    for (const auto& again : {ParseGraph(PrintGraph(graph)), ReadModel(WriteModel(graph))})
      EXPECT_EQ(again.value().value(again->weights()[0]).precision, info.precision) << info.name;
    EXPECT_TRUE(texts.insert(PrintAnonymized(graph)).second);
  }
}

}  // namespace
}  // namespace kerf::cli
