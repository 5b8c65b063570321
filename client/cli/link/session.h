#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "client/cli/interrupt.h"
#include "client/cli/link/parts_folder.h"
#include "client/cli/link/source.h"
#include "server/embedded.h"

namespace kerf::cli {

// Links models through the machine's store, which gets each from the server or by compiling it.
class LinkSession {
 public:
  struct Outcome {
    Placed placed;
    // "compiled here"
    std::string origin;
  };

  // `flags` must outlive it. If the store at `root` cannot be written, it warns and uses a
  // temporary one in the folder `spare`.
  static absl::StatusOr<std::unique_ptr<LinkSession>> Open(
      const Flags& flags, const absl::StatusOr<std::filesystem::path>& root,
      const std::filesystem::path& spare);

  // What Link does first. Afterwards little can fail that is the model's fault.
  struct Obtained {
    ArtifactId id;
    std::string origin;
  };
  absl::StatusOr<Obtained> Obtain(const LinkSource& source, const std::filesystem::path& out);

  absl::StatusOr<Outcome> Link(const LinkSource& source, const std::filesystem::path& out,
                               std::optional<Obtained> obtained = std::nullopt);

 private:
  explicit LinkSession(const Flags& flags) : flags_(flags) {}

  LinkOptions options() const { return {flags_.portable, flags_.kernels}; }
  // NOT_FOUND unless a service knows the source.
  absl::StatusOr<v1::LinkResponse> AskService(const LinkSource& source);
  absl::StatusOr<Obtained> Install(const v1::LinkResponse& response, const LinkSource& source,
                                   const std::filesystem::path& out);
  absl::StatusOr<Obtained> Compile(const std::string& model, const LinkSource& source);
  absl::StatusOr<std::string> WithoutPartitions(const LinkSource& thin);
  absl::Status Fetch(const Digest& digest, const std::filesystem::path& file,
                     const LinkSource& source);
  // ", with 1.5 MiB fetched", or empty. Starts the count anew.
  std::string TakeFetched();

  const Flags& flags_;
  std::unique_ptr<TemporaryFolder> spare_;
  std::unique_ptr<MachineStore> store_;
  // Null until a service is needed.
  std::shared_ptr<const Client> client_;
  bool server_has_failed_ = false;
  std::atomic<int64_t> fetched_bytes_ = 0;
};

}  // namespace kerf::cli
