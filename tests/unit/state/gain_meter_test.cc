#include "server/batching/gain_meter.h"

#include <gtest/gtest.h>

namespace kerf {
namespace {

// Runs of 8 requests or of one, at these seconds for each request. Returns the share that was
// joined.
double Drive(GainMeter& meter, int runs, double joined_cost, double apart_cost) {
  int joined = 0;
  for (int i = 0; i < runs; ++i) {
    const bool joins = meter.ShouldJoin();
    meter.Observe(joins, joins ? 8 * joined_cost : apart_cost, joins ? 8 : 1);
    joined += joins ? 1 : 0;
  }
  return static_cast<double>(joined) / runs;
}

TEST(GainMeterTest, AGraphThatGainsIsNearlyAlwaysJoined) {
  GainMeter meter;
  EXPECT_GT(Drive(meter, 2000, 0.9, 1), 0.97);
  EXPECT_TRUE(meter.is_joining());
}

TEST(GainMeterTest, JoiningStopsWithoutAGainAndResumesWithOne) {
  GainMeter meter;
  Drive(meter, 100, 1, 1);
  EXPECT_FALSE(meter.is_joining());
  EXPECT_LT(Drive(meter, 2000, 0.95, 1), 0.03);
  Drive(meter, 2000, 0.5, 1);
  EXPECT_TRUE(meter.is_joining());
}

TEST(GainMeterTest, JoinedRunsThatFailAreALoss) {
  GainMeter meter;
  for (int i = 0; i < 100; ++i) {
    const bool joins = meter.ShouldJoin();
    meter.Observe(joins, 1, joins ? 0 : 1);
  }
  EXPECT_FALSE(meter.is_joining());
}

}  // namespace
}  // namespace kerf
