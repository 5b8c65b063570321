#include "server/runtime/runtime.h"

#include <future>
#include <thread>

#include "base/reason.h"
#include "kerf/payload/v1/batching.pb.h"
#include "kerf/worker/v1/worker.pb.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

using std::chrono::seconds;
using Answer = std::future<absl::StatusOr<std::string>>;

// The runners are tests/echo_worker.cc, which a graph's name or a run's input can bring a fault on.
class RuntimeTest : public testing::Test {
 protected:
  static GraphKey Key(const std::string& name) { return {"", Digest::Of(name)}; }

  void Start(seconds run_timeout = seconds(60), int64_t run_memory_bytes = 0) {
    runtime_ = Must(Runtime::Start({.backends = {{"echo", {{KERF_ECHO_WORKER}}}},
                                    .runs = 4,
                                    .joining_runs = 1,
                                    .queue = {1000},
                                    .graph_memory_bytes = {1 << 20},
                                    .run_memory_bytes = run_memory_bytes,
                                    .run_timeout = run_timeout,
                                    .load_timeout = seconds(60),
                                    .first_quarantine = seconds(600),
                                    .runner_mappings = runner_mappings_},
                                   metrics_));
  }

  Answer Submit(const std::string& graph, std::string input, Cancelled cancelled = nullptr) {
    struct Call {
      std::string bytes;
      int64_t size = std::ssize(bytes);
      std::promise<absl::StatusOr<std::string>> answer;
    };
    const auto call = std::make_shared<Call>(std::move(input));
    const auto obtain = [graph](const LoadFiles& load) {
      worker::v1::Source source;
      source.set_payload(graph);
      return load({source});
    };
    const auto done = [call](const absl::StatusOr<std::span<const Block>>& outputs) {
      outputs.ok() ? call->answer.set_value((*outputs)[0].Packed())
                   : call->answer.set_value(outputs.status());
    };
    Answer answer = call->answer.get_future();
    runtime_->Submit({{Key(graph), graph, 0, obtain},
                      {{"", DType::kUInt8, {&call->size, 1}, call->bytes}},
                      {0},
                      std::move(cancelled),
                      done,
                      recipe_});
    return answer;
  }

  // Keeps `graphs` running on their own threads while `action` runs, and expects no failure.
  void UnderLoad(std::initializer_list<std::string> graphs, const std::function<void()>& action) {
    std::atomic<bool> done = false;
    std::vector<std::jthread> threads;
    for (const std::string& graph : graphs) {
      threads.emplace_back([&, graph] {
        for (int i = 0; i < 10 || !done; ++i) {
          const std::string input = graph + std::to_string(i);
          const absl::StatusOr<std::string> output = Submit(graph, input).get();
          ASSERT_THAT(output, IsOk());
          ASSERT_EQ(*output, input);
        }
      });
    }
    action();
    done = true;
  }

  std::string MetricOf(const std::string& name) {
    const std::string text = metrics_.Render({});
    const size_t start = text.find("\n" + name + " ") + name.size() + 2;
    return text.substr(start, text.find('\n', start) - start);
  }

  bool HasMetric(std::string_view line) {
    return metrics_.Render({}).find(std::string(line) + "\n") != std::string::npos;
  }

  int64_t runner_mappings_ = kDefaultMappingLimit;
  std::shared_ptr<const JoinRecipe> recipe_;
  Metrics metrics_;
  std::unique_ptr<Runtime> runtime_;
};

TEST_F(RuntimeTest, ManyRunsAtOnceGetTheirOwnAnswers) {
  Start();
  std::vector<std::pair<std::string, Answer>> runs;
  for (size_t i = 0; i < 200; ++i) {
    const std::string input(i * i, static_cast<char>(i));
    runs.emplace_back(input, Submit(std::to_string(i % 5), input));
  }
  for (auto& [input, answer] : runs) EXPECT_TRUE(Must(answer.get()) == input);
}

TEST_F(RuntimeTest, AFullRunnerGetsAnotherBesideItAndFreedRoomIsUsedAgain) {
  runner_mappings_ = 3;
  Start();
  const auto runners_after = [&](std::initializer_list<std::string> graphs) {
    for (const std::string& graph : graphs) EXPECT_EQ(Must(Submit(graph, graph).get()), graph);
    Metrics::Levels levels;
    runtime_->ReadLevels(levels);
    return levels.runners;
  };
  EXPECT_EQ(runners_after({"a", "b", "c"}), 1);
  EXPECT_EQ(runners_after({"d", "e", "f", "a"}), 2);
  while (runtime_->graphs().StateOf(Key("b")).loaded) runtime_->graphs().Discard(Key("b"));
  EXPECT_EQ(runners_after({"g"}), 2);
  EXPECT_EQ(runners_after({"h"}), 3);
  // The count finds the process's own mappings too.
  runtime_->Maintain();
  EXPECT_EQ(runners_after({"i"}), 4);
}

// For a list of bytes that comes back as it is.
payload::v1::Batching RecipeOfEcho() {
  payload::v1::Batching recipe;
  recipe.set_version(payload::v1::Batching::VERSION_CURRENT);
  recipe.add_variables()->set_kind(payload::v1::Batching::KIND_BATCH);
  recipe.mutable_variables(0)->set_bound(1000);
  recipe.add_inputs()->set_axis(0);
  recipe.mutable_inputs(0)->add_dims()->set_factor(1);
  recipe.add_outputs();
  return recipe;
}

TEST_F(RuntimeTest, JoinedRunsGiveEachItsOwnAnswer) {
  recipe_ = JoinRecipe::Parse(RecipeOfEcho().SerializeAsString(), 1, 1);
  Start();
  UnderLoad({"a", "a", "a", "b"}, [&] {
    std::vector<std::pair<std::string, Answer>> runs;
    for (size_t i = 0; i < 300; ++i) {
      const std::string input(i % 50, static_cast<char>(i));
      runs.emplace_back(input, Submit("c", input));
    }
    for (auto& [input, answer] : runs) EXPECT_TRUE(Must(answer.get()) == input);
  });
  EXPECT_NE(MetricOf("kerf_batch_requests_count"), MetricOf("kerf_batch_requests_sum"));
  EXPECT_TRUE(HasMetric("kerf_batch_splits_total 0"));
}

TEST(JoinRecipeTest, OneOfAnotherVersionOrGraphIsNotUsed) {
  using Recipe = payload::v1::Batching;
  const auto is_used = [](void (*change)(Recipe&)) {
    Recipe recipe = RecipeOfEcho();
    change(recipe);
    return JoinRecipe::Parse(recipe.SerializeAsString(), 1, 1) != nullptr;
  };
  EXPECT_TRUE(is_used([](Recipe& /*it*/) {}));
  EXPECT_FALSE(is_used([](Recipe& it) { it.clear_version(); }));
  EXPECT_FALSE(is_used([](Recipe& it) { it.add_outputs(); }));
  EXPECT_FALSE(is_used([](Recipe& it) { it.mutable_inputs(0)->set_axis(1); }));
  EXPECT_FALSE(is_used([](Recipe& it) { it.mutable_outputs(0)->set_variable(1); }));
  EXPECT_FALSE(is_used([](Recipe& it) { it.mutable_inputs(0)->mutable_dims(0)->set_factor(-1); }));
}

TEST_F(RuntimeTest, ARequestThatCrashesFailsAloneAfterTwoCrashes) {
  Start();
  UnderLoad({"a", "b", "victim"}, [&] {
    for (const char* fault : {"crash", "crash elsewhere"})
      EXPECT_EQ(reason::Of(Submit("victim", fault).get().status()), reason::kRunnerCrashed);
  });
  EXPECT_TRUE(HasMetric(R"(kerf_runner_exits_total{cause="crash"} 4)"));
}

TEST_F(RuntimeTest, ARequestThatIsAlwaysKilledIsGivenUp) {
  Start();
  UnderLoad({"a"}, [&] { EXPECT_THAT(Submit("b", "die").get(), FailsWith("died of signal 9")); });
}

TEST_F(RuntimeTest, AGraphThatCrashesItsLoadFailsAlone) {
  Start();
  UnderLoad({"a"}, [&] { EXPECT_THAT(Submit("crash", "").get(), FailsWith("died of signal 6")); });
}

TEST_F(RuntimeTest, AGraphThatKeepsCrashingIsQuarantinedUntilItIsPardoned) {
  Start();
  for (int i = 0; i < FaultLedger::kFaultsForQuarantine; ++i)
    EXPECT_EQ(reason::Of(Submit("a", "crash").get().status()), reason::kRunnerCrashed);
  EXPECT_EQ(reason::Of(Submit("a", "fine").get().status()), reason::kQuarantined);
  runtime_->faults().Pardon(Key("a"));
  EXPECT_THAT(Submit("a", "fine").get(), IsOk());
}

TEST_F(RuntimeTest, ARunThatStopsAtItsDeadlineCostsNoRunnerAndOneThatHangsDoes) {
  Start(seconds(1));
  Answer cooperative = Submit("a", "wait");
  EXPECT_TRUE(absl::IsDeadlineExceeded(cooperative.get().status()));
  EXPECT_FALSE(runtime_->faults().IsIsolated(Key("a")));
  UnderLoad({"b"},
            [&] { EXPECT_TRUE(absl::IsDeadlineExceeded(Submit("a", "hang").get().status())); });
  EXPECT_TRUE(runtime_->faults().IsIsolated(Key("a")));
  EXPECT_TRUE(HasMetric(R"(kerf_runner_exits_total{cause="hang"} 1)"));
}

TEST_F(RuntimeTest, ARunWhoseCallerHasLeftEndsEvenIfItHangs) {
  Start();
  Must(Submit("a", "").get());
  for (const char* fault : {"wait", "hang"})
    EXPECT_THAT(Submit("a", fault, [] { return true; }).get(), FailsWith("the caller gave up"));
  EXPECT_FALSE(runtime_->faults().QuarantineLeft(Key("a")));
}

TEST_F(RuntimeTest, MemoryIsHeldAgainstTheRunThatTakesIt) {
  Start(seconds(60), 8 << 20);
  Must(Submit("a", "").get());
  std::atomic<bool> leave = false;
  Answer neighbour = Submit("a", "wait", [&] { return leave.load(); });
  EXPECT_THAT(Submit("b", "grow").get(), FailsWith("limits.run_memory_bytes"));
  leave = true;
  EXPECT_TRUE(absl::IsCancelled(neighbour.get().status()));
}

TEST(FaultLedgerTest, AShareOfTheMemoryOnlyRisesUntilItEnds) {
  const GraphKey key{"", Digest::Of("a")};
  FaultLedger ledger(seconds(10));
  auto now = FaultLedger::Clock::now();
  ledger.Ration(key, 8, now);
  ledger.Ration(key, 4, now);
  ledger.Pardon(key);
  ledger.DropExpired();
  EXPECT_EQ(ledger.MemoryShare(key, now), 8);
  EXPECT_FALSE(ledger.IsIsolated(key, now));
  now += FaultLedger::kRationing;
  EXPECT_EQ(ledger.MemoryShare(key, now), 0);
  ledger.Ration(key, 4, now);
  EXPECT_EQ(ledger.MemoryShare(key, now), 4);
  ledger.Ration(key, 0, now);
  EXPECT_EQ(ledger.MemoryShare(key, now), 0);
}

TEST(FaultLedgerTest, QuarantinesDoubleAndFaultsAreForgotten) {
  const GraphKey key{"", Digest::Of("a")};
  FaultLedger ledger(seconds(10));
  auto now = FaultLedger::Clock::now();
  EXPECT_FALSE(ledger.Convict(key, now));
  EXPECT_FALSE(ledger.Convict(key, now));
  for (const int length : {10, 20, 40, 80, 160, 320, 320}) {
    EXPECT_TRUE(ledger.Convict(key, now));
    EXPECT_FALSE(ledger.Convict(key, now));
    EXPECT_EQ(ledger.QuarantineLeft(key, now), seconds(length));
    now += seconds(length);
    EXPECT_FALSE(ledger.QuarantineLeft(key, now));
  }
  EXPECT_TRUE(ledger.IsIsolated(key, now));
  now += FaultLedger::kMemory;
  EXPECT_FALSE(ledger.IsIsolated(key, now));
  EXPECT_FALSE(ledger.Convict(key, now));
}

}  // namespace
}  // namespace kerf
