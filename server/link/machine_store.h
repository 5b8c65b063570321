#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "artifact/manifest.h"

namespace kerf {

// A store as `kerf link` uses it: with no service, since that takes longer to start than a compiled
// model takes to link. Other processes may use the same one.
class MachineStore {
 public:
  // Writes the contents that have this digest into a new file, and checks them.
  using Provide = std::function<absl::Status(const Digest&, const std::filesystem::path& file)>;

  struct Weights {
    // The caller keeps these itself, so they are only copied for the compile.
    std::set<Digest> lent;
    // These are asked for only if the store lacks them, and then stay in it.
    std::set<Digest> kept;
    Provide provide;
  };

  // `config` is as kerfd's, or empty. Fails if `root` cannot be written.
  static absl::StatusOr<std::unique_ptr<MachineStore>> Open(const std::filesystem::path& root,
                                                            const std::filesystem::path& config);
  ~MachineStore();
  MachineStore(const MachineStore&) = delete;
  MachineStore& operator=(const MachineStore&) = delete;

  // Reads no part.
  bool Has(const ArtifactId& id) const;
  // Checks the parts, and calls `use` with their folder while no collector can remove them. Returns
  // false if it was gone or damaged, and Has then says so.
  absl::StatusOr<bool> Use(
      const ArtifactId& id,
      const std::function<absl::Status(const Manifest&, const std::filesystem::path&)>& use) const;

  // `model` is an ONNX model whose weights are marked by their digests.
  absl::Status Compile(const ArtifactId& id, const std::string& model, const Weights& weights,
                       LinkOptions options);
  // Calls `provide`, from several threads, for the parts that the store lacks.
  absl::Status Install(const ArtifactId& id, const Manifest& manifest, const Provide& provide);

 private:
  struct State;
  explicit MachineStore(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace kerf
