#include <fstream>

#include "server/service.h"
#include "tests/unit/testing.h"

namespace kerf {
namespace {

namespace fs = std::filesystem;

// A Caffe2 net whose host has its one weight, which has four bytes.
class TenantTest : public testing::Test {
 protected:
  TenantTest() {
    // A sanitizer reserves more memory than any cap allows.
    std::ofstream(folder_.path() / "config.json") << R"({"limits": {"compile_memory_bytes": 0}})";
    Restart();
  }

  void Restart() {
    service_ = nullptr;
    service_ = Must(Service::Open({.store = store_, .config = folder_.path() / "config.json"}));
  }

  Tenant& tenant() { return service_->TenantNamed(""); }
  std::shared_ptr<const History> history() { return tenant().names().HistoryOf("m"); }

  static std::string PayloadOf(const std::string& op = "Add", const std::string& backend = "ort") {
    const Graph graph = GraphOf(R"(opset "" 17 input %x: int32[1] weight %w: int32[1]
                                   %y: int32[1] = )" +
                                op + "(%x, %w) return %y");
    return Payload{"m", 0, backend, "m", "4-6", false, graph}.Serialize();
  }

  Digest Upload(std::string_view bytes) {
    WeightUpload upload = Must(tenant().store().BeginUpload(Digest::Of(bytes), std::ssize(bytes)));
    EXPECT_THAT(upload.Append(bytes), IsOk());
    EXPECT_THAT(upload.Commit(), IsOk());
    return Digest::Of(bytes);
  }

  absl::StatusOr<Usage::Lease> Acquire(const Digest& weight,
                                       const std::string& payload = PayloadOf()) {
    return tenant().Acquire(payload, {{{"w", DType::kInt32, {1}, weight}}},
                            /*only_if_registered=*/false, nullptr);
  }

  absl::StatusOr<std::string> Transform(const std::optional<Digest>& weight,
                                        bool finish_explicitly = false,
                                        const std::string& payload = PayloadOf()) {
    Record::Entry entry{Must(tenant().names().Parse(payload))};
    if (weight) entry = Must(tenant().names().Resolve(entry.source, {*weight}));
    const absl::StatusOr<Deployer::Registered> registered = tenant().deployer().Register(
        {.model_id = entry.source->name.model_id, .entries = {entry}}, finish_explicitly, nullptr);
    if (!registered.ok()) return registered.status();
    return registered->pending_id;
  }

  Digest LatestWeight() { return Must(tenant().Find({"m", 0}, "", nullptr))->weights().at(0); }

  TemporaryFolder folder_;
  fs::path store_ = folder_.path() / "store";
  std::unique_ptr<Service> service_;
};

TEST_F(TenantTest, OnlyTheFirstHostGivesAnUnknownNetItsName) {
  const Digest first = Upload("old!");
  const Digest second = Upload("new!");
  Must(Acquire(first));
  const std::string id = Must(Acquire(second)).version().id;
  Restart();
  EXPECT_EQ(LatestWeight(), first);
  EXPECT_EQ(history()->NameAt(0).versions.size(), 1);
  Must(tenant().collector().CollectAll(std::chrono::seconds(0)));
  EXPECT_TRUE(tenant().CanRun(*Must(tenant().Find({"m", 0}, id, nullptr))));
}

TEST_F(TenantTest, AHostCompletesATransformFromMetadataOnce) {
  const Digest old_weight = Upload("old!");
  const Digest new_weight = Upload("new!");
  Must(Transform(old_weight));
  Must(Transform(std::nullopt));
  Must(Acquire(Upload("else"), PayloadOf("Mul")));
  Must(Acquire(old_weight));
  EXPECT_EQ(LatestWeight(), old_weight);
  for (const Digest& weight : {new_weight, old_weight, Upload("evil")}) Must(Acquire(weight));
  EXPECT_EQ(LatestWeight(), new_weight);
}

TEST_F(TenantTest, AHostDoesNotBringADeletedModelBack) {
  Must(Acquire(Upload("four")));
  Must(tenant().Delete("m"));
  Restart();
  Must(Acquire(Upload("four")));
  EXPECT_TRUE(history()->names().empty());
  EXPECT_TRUE(absl::IsNotFound(tenant().Delete("m").status()));
  Must(Transform(Upload("four")));
  EXPECT_EQ(history()->records().size(), 1);
}

TEST_F(TenantTest, APendingVersionOvertakesNoLaterTransform) {
  EXPECT_NE(Must(Transform(Digest::Of("late"))), "");
  EXPECT_THAT(tenant().Find({"m", 0}, "", nullptr), FailsWith("pending until its weights arrive"));
  const Digest later = Upload("next");
  EXPECT_EQ(Must(Transform(later)), "");
  Must(Acquire(Upload("late")));
  EXPECT_EQ(history()->NameAt(0).versions.size(), 2);
  EXPECT_TRUE(history()->unready().empty());
  EXPECT_EQ(LatestWeight(), later);
}

TEST_F(TenantTest, AVersionThatAwaitsItsFinishIsReadyByNothingElse) {
  const Digest served = Upload("old!");
  Must(Transform(served));
  const std::string id = Must(Transform(Digest::Of("new!"), /*finish_explicitly=*/true));
  const auto finish = [&] { return tenant().deployer().Finish("m", id, false, nullptr); };
  EXPECT_EQ(Must(finish()), std::vector{Digest::Of("new!")});
  Must(Acquire(Upload("new!")));
  tenant().FinishRecentPending();
  Restart();
  EXPECT_EQ(LatestWeight(), served);
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(Must(finish()).empty());
  EXPECT_EQ(LatestWeight(), Digest::Of("new!"));
  Must(tenant().Delete("m"));
  EXPECT_THAT(finish(), FailsWith("was deleted or has expired"));
}

TEST_F(TenantTest, ARepeatedTransformIsRecordedAgainOnlyIfThatChangesSomething) {
  const Digest old_weight = Upload("old!");
  const auto transform = [&](const Digest& weight) {
    Must(Transform(weight));
    return ListFolder(store_ / "records");
  };
  const std::vector<FileInfo> first = transform(old_weight);
  EXPECT_EQ(transform(old_weight), first);
  fs::resize_file(first.at(0).path, 1);
  EXPECT_EQ(transform(old_weight).at(0).bytes, first[0].bytes);
  transform(Upload("new!"));
  transform(old_weight);
  EXPECT_EQ(LatestWeight(), old_weight);
}

TEST_F(TenantTest, AMissingWeightIsNamedAndRegistersNothing) {
  const auto result = Acquire(Digest::Of("none"));
  EXPECT_TRUE(IsMissingWeight(result.status()));
  EXPECT_THAT(result, FailsWith("lacks weight 'w' of model 'm:0'"));
  EXPECT_TRUE(tenant().names().Histories().empty());
  EXPECT_EQ(service_->runtime().graphs().totals().leases, 0);
}

TEST_F(TenantTest, ADigestOfTheWrongSizeNeverReachesTheBackend) {
  EXPECT_THAT(Acquire(Upload("no")), FailsWith("its digest names 2 bytes"));
}

TEST_F(TenantTest, AFailedCompileNamesTheOpsToBlockAndMovesNoName) {
  const Digest served = Upload("old!");
  Must(Transform(served));
  EXPECT_THAT(Transform(Upload("four"), false, PayloadOf("Frobnicate")), FailsWith("--block 4-6"));
  EXPECT_EQ(LatestWeight(), served);
  EXPECT_EQ(history()->unready().at(0)->state, Record::State::kFailed);
}

TEST_F(TenantTest, AnUnknownBackendIsNamed) {
  EXPECT_THAT(Acquire(Upload("four"), PayloadOf("Add", "tpu")), FailsWith("backend 'tpu'"));
}

TEST_F(TenantTest, ADamagedRecordIsSetAside) {
  Must(Acquire(Upload("four")));
  const fs::path record = fs::directory_iterator(store_ / "records")->path();
  fs::resize_file(record, fs::file_size(record) / 2);
  Restart();
  EXPECT_TRUE(tenant().names().Histories().empty());
  EXPECT_TRUE(fs::exists(store_ / "damaged" / ("records-" + record.filename().string())));
}

}  // namespace
}  // namespace kerf
