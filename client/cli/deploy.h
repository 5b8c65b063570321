#pragma once

#include <functional>
#include <optional>
#include <string>

#include "client/cli/interrupt.h"
#include "client/cli/session.h"

namespace kerf::cli {

struct Deployed {
  v1::TransformResponse response;
  Upload upload;
  // Whether weights that the caller lacks are still missing.
  bool is_pending = false;
};

// Transforms, uploads the weights that the server lacks, and has it compile. `prepare` sees the
// response first, and if it fails, no name moves that has not yet.
absl::StatusOr<Deployed> Deploy(
    const Flags& flags, const Job& job, const Client& client, const v1::TransformRequest& request,
    const std::function<absl::Status(const v1::TransformResponse&)>& prepare = nullptr);

// A model id for trials, which must not become the version that a real name leads to. A server
// forgets the model when this ends, or at an interrupt.
class ScratchModel {
 public:
  // `client` must outlive it.
  ScratchModel(const Client& client, std::string_view purpose);
  ~ScratchModel() { Forget(); }
  ScratchModel(const ScratchModel&) = delete;
  ScratchModel& operator=(const ScratchModel&) = delete;

  const std::string& id() const { return id_; }

 private:
  void Forget() const;

  const Client& client_;
  const std::string id_;
  const OnInterrupt on_interrupt_;
};

void Block(int position, v1::TransformRequest& request);

}  // namespace kerf::cli
