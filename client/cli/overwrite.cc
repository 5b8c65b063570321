#include "client/cli/overwrite.h"

#include "base/status.h"
#include "base/text.h"
#include "client/api/credentials.h"

namespace kerf::cli {
namespace {

namespace fs = std::filesystem;

// Also through folders that the command has yet to make.
fs::path Resolved(const fs::path& path) {
  std::error_code error;
  // The first may only drop a missing folder and its "..", and leave a link behind them.
  const fs::path once = fs::weakly_canonical(fs::absolute(path, error), error);
  const fs::path twice = fs::weakly_canonical(once, error);
  return twice.empty() ? path : twice;
}

bool IsSameFile(const fs::path& first, const fs::path& second) {
  std::error_code error;
  return first == second || fs::equivalent(first, second, error);
}

std::vector<fs::path> ThoseGiven(std::vector<fs::path> paths) {
  std::erase(paths, fs::path());
  return paths;
}

}  // namespace

std::vector<fs::path> InputsOf(const Flags& flags) {
  std::vector<fs::path> inputs = {flags.net,    flags.weights, flags.spec,
                                  flags.config, flags.recipe,  flags.samples};
  for (const char* variable : {"KERF_TLS_CA", "KERF_TLS_CERT", "KERF_TLS_KEY"})
    inputs.emplace_back(EnvironmentVariable(variable));
  // A name may hold '=' too, so any of these may be the file.
  for (const std::string& feed : flags.feeds) {
    for (size_t at = feed.find('='); at != std::string::npos; at = feed.find('=', at + 1))
      inputs.emplace_back(feed.substr(at + 1));
  }
  return ThoseGiven(std::move(inputs));
}

std::vector<fs::path> OutputsOf(const Flags& flags) {
  return ThoseGiven({flags.out, flags.out_weights, flags.report, flags.html});
}

absl::Status RefuseOverwrite(std::span<const fs::path> outputs, std::span<const fs::path> inputs) {
  std::vector<fs::path> taken;
  for (const fs::path& input : inputs) taken.push_back(Resolved(input));
  for (const fs::path& output : outputs) {
    const fs::path resolved = Resolved(output);
    for (size_t i = 0; i < taken.size(); ++i) {
      if (!IsSameFile(resolved, taken[i])) continue;
      if (i >= inputs.size())
        return Invalid("two outputs would both be %s; choose another name for one",
                       Quote(output.string()));
      return Invalid("writing %s would replace the input %s; choose another name",
                     Quote(output.string()), Quote(inputs[i].string()));
    }
    taken.push_back(resolved);
  }
  return absl::OkStatus();
}

}  // namespace kerf::cli
