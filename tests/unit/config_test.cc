#include "server/common/config.h"

#include "tests/unit/testing.h"

namespace kerf {
namespace {

TEST(ConfigTest, TakesAFileAsEditorsAndScriptsWriteIt) {
  const Config config = Must(ParseConfig(
      "\xEF\xBB\xBF{ // A comment.\r\n"
      R"("limits": {"graph_memory_bytes": 8e9, "store_bytes": 1152921504606846975, "queue": 0},)"
      R"("tenants": {"a b": {"queue": 2.0}}, "backends": [{"name": "x", "in_process": true}]})",
      "/"));
  EXPECT_EQ(config.limits.graph_memory_bytes, 8'000'000'000);
  EXPECT_EQ(config.limits.store_bytes, (int64_t{1} << 60) - 1);
  EXPECT_EQ(config.limits.queue, 0);
  EXPECT_EQ(config.limits.calls, ServerLimits().calls);
  EXPECT_EQ(config.tenants.queue.at("a b"), 2);
  EXPECT_TRUE(config.tenants.store_bytes.empty());
}

TEST(ConfigTest, RefusesWhatProtobufWouldLetThroughAndNamesTheKey) {
  for (const auto& [text, message] : std::map<std::string, std::string>{
           {R"({"syncSeconds": 1})", "did you mean 'sync_seconds'"},
           {R"({"sync_seconds": "1"})", "takes whole numbers from 1"},
           {R"({"limits": null})", "limits: must be an object"},
           {R"({"log_runs": true, "log_runs": false})", "appears twice"},
           {R"({"backends": []})", "one or more objects"},
           {R"({"backends": [{"name": "a", "payload": "c2"}]})", R"("onnx" or "netdef")"},
           {R"({"tenants": {"a": {"runs": 1}}})", "tenants: 'a': unknown key 'runs'"},
           {"", "not valid JSON"},
           {std::string(100, '['), "nested too deeply"},
       }) {
    EXPECT_THAT(ParseConfig(text, "/"), FailsWith(message)) << text;
  }
}

}  // namespace
}  // namespace kerf
