#include "client/cli/session.h"

#include "base/status.h"
#include "base/text.h"
#include "client/cli/output.h"
#include "client/cli/progress.h"
#include "server/embedded.h"

namespace kerf::cli {
namespace {

WeightReaders WeightsOf(const Job& job) {
  if (job.onnx) return job.onnx->weights();
  WeightReaders readers;
  for (const v1::Weight& weight : job.request.weights()) {
    const auto tensor = job.weights.find(weight.name());
    if (tensor != job.weights.end())
      readers[weight.sha256()] = WeightReader::Of(tensor->second.bytes);
  }
  return readers;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Client>> OpenClient(const Flags& flags,
                                                         const std::filesystem::path& folder) {
  if (!flags.server.empty()) {
    if (!flags.config.empty())
      return Invalid("--config is for working without a server; give it to kerfd instead");
    KERF_ASSIGN_OR_RETURN(Client client, Client::For(flags.server, Credentials::FromEnvironment(),
                                                     TimeoutFromEnvironment()));
    return std::make_shared<const Client>(std::move(client));
  }
  struct Embedded {
    std::unique_ptr<EmbeddedServer> server;
    std::unique_ptr<Client> client;
  };
  const auto embedded = std::make_shared<Embedded>();
  KERF_ASSIGN_OR_RETURN(embedded->server, EmbeddedServer::Start(flags.config, folder));
  const std::string& address = embedded->server->address();
  embedded->client = std::make_unique<Client>(embedded->server->Connect(),
                                              address.empty() ? "this process" : address);
  return std::shared_ptr<const Client>(embedded, embedded->client.get());
}

absl::Status ExplainIfTooOld(const absl::Status& error, const Client& client,
                             std::string_view purpose) {
  if (!absl::IsUnimplemented(error) || !error.message().empty()) return error;
  return Unsupported("kerfd at %s is too old %s; upgrade it", Printable(client.address()), purpose);
}

absl::StatusOr<v1::ListBackendsResponse> ListTunableBackends(const Client& client) {
  KERF_ASSIGN_OR_RETURN(v1::ListBackendsResponse listing, client.ListBackends());
  if (!listing.cpu().empty()) return listing;
  return Unsupported("kerfd at %s is too old for recipes; upgrade it", Printable(client.address()));
}

absl::StatusOr<v1::TransformResponse> Ask(const Client& client, const v1::TransformRequest& request,
                                          const Flags& flags, const std::string& activity) {
  const Progress progress(activity);
  if (!request.tunings().empty()) KERF_RETURN_IF_ERROR(ListTunableBackends(client).status());
  KERF_ASSIGN_OR_RETURN(v1::TransformResponse response, client.Transform(request));
  if (request.debug()) KERF_RETURN_IF_ERROR(WriteDumps(flags, response));
  return response;
}

std::map<std::string, std::string> VariablesFor(const Flags& flags, const Client& client) {
  std::map<std::string, std::string> variables = {{"KERF_SERVER", client.address()}};
  if (!flags.server.empty()) return variables;
  for (const char* name : {"KERF_TOKEN", "KERF_TLS_CA", "KERF_TLS_CERT", "KERF_TLS_KEY"})
    variables[name] = "";
  return variables;
}

std::string_view AffinityOf(const Job& job, const v1::Report& report) {
  return job.request.affinity().empty() ? report.model_id() : job.request.affinity();
}

absl::StatusOr<Upload> UploadHeldWeights(const Client& client, const Job& job,
                                         const v1::Report& report) {
  WeightReaders all = WeightsOf(job);
  WeightReaders held;
  // A spec may give a digest without the weight.
  for (const std::string& digest : report.held_sha256()) held.insert(all.extract(digest));
  Upload upload;
  for (const auto& [digest, reader] : held) upload.held_bytes += static_cast<int64_t>(reader.size);
  Progress progress("uploading");
  KERF_ASSIGN_OR_RETURN(upload.sent_bytes,
                        client.UploadWeights(held, AffinityOf(job, report),
                                             std::bind_front(&Progress::CountBytes, &progress)));
  return upload;
}

absl::Status UploadHostWeights(const Client& client, const Job& job, const v1::Report& report) {
  WeightReaders rest = WeightsOf(job);
  for (const std::string& digest : report.held_sha256()) rest.erase(digest);
  if (rest.empty()) return absl::OkStatus();
  Progress progress("uploading the host's weights");
  return client
      .UploadWeights(rest, AffinityOf(job, report),
                     std::bind_front(&Progress::CountBytes, &progress))
      .status();
}

}  // namespace kerf::cli
