#include "server/rpc/rpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/passive_listener.h>
#include <grpcpp/support/server_interceptor.h>

#include <set>
#include <thread>

#include "base/files.h"
#include "base/limits.h"
#include "base/mutex.h"
#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "grpc/health/v1/health.pb.h"
#include "inference/inference.grpc.pb.h"
#include "kerf/v1/compiler.grpc.pb.h"
#include "server/common/periodic_task.h"
#include "server/rpc/calls.h"
#include "server/rpc/goaway.h"
#include "server/rpc/open_calls.h"
#include "server/rpc/serve.h"
#include "server/rpc/slow_calls.h"

namespace kerf {
namespace {

constexpr std::chrono::seconds kHealthInterval(5);
// An idle client library looks at its socket once a second.
constexpr int kSlowestPingMilliseconds = 3000;

grpc::Status ToGrpc(const calls::Reply& reply, grpc::ServerContextBase& context) {
  const absl::Status& status = reply.status;
  if (status.ok()) return grpc::Status::OK;
  context.AddTrailingMetadata(std::string(reason::kRequestIdKey), reply.request_id);
  if (const std::string why = reason::Of(status); !why.empty())
    context.AddTrailingMetadata(std::string(reason::kKey), why);
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

calls::Arrival ArrivalOf(grpc::ServerContextBase& context, std::string_view method, Rights needs) {
  const auto header = [&context](const char* name) {
    const auto found = context.client_metadata().find(name);
    if (found == context.client_metadata().end()) return std::string_view();
    return std::string_view(found->second.data(), found->second.size());
  };
  return {.method = method,
          .needs = needs,
          .authorization = header("authorization"),
          .cancelled = [&context] { return context.IsCancelled(); },
          .affinity = header("kerf-affinity"),
          .parent = {header("traceparent"), header("tracestate")}};
}

grpc::Status Serve(Service& service, grpc::ServerContextBase& context, std::string_view method,
                   Rights needs, const std::function<absl::Status(const calls::Call&)>& call) {
  return ToGrpc(calls::Serve(service, ArrivalOf(context, method, needs), call), context);
}

// These override a unary method with the function of the same name in calls.h.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define KERF_UNARY(package, Method, needs)                                                   \
  grpc::Status Method(grpc::ServerContext* context, const package::Method##Request* request, \
                      package::Method##Response* response) override {                        \
    return Serve(service_, *context, #Method, Rights::needs, [&](const calls::Call& call) {  \
      return calls::Method(call, *request, *response);                                       \
    });                                                                                      \
  }
#define KERF_PROBE(package, Method)                                                          \
  grpc::Status Method(grpc::ServerContext* context, const package::Method##Request* request, \
                      package::Method##Response* response) override {                        \
    calls::CallScope scope(service_, {.method = #Method});                                   \
    return ToGrpc(scope.End(calls::Method(service_, *request, *response)), *context);        \
  }
// NOLINTEND(bugprone-macro-parentheses)

class LeaseStream;

// The AcquireGraph streams that are open, each kept alive until gRPC is done with it.
class LeaseStreams {
 public:
  void Add(const std::shared_ptr<LeaseStream>& stream) KERF_EXCLUDES(mutex_);
  void Remove(const std::shared_ptr<LeaseStream>& stream) KERF_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    streams_.erase(stream);
  }
  // Streams that arrive later end at once.
  void EndAll() KERF_EXCLUDES(mutex_);

 private:
  Mutex mutex_;
  std::set<std::shared_ptr<LeaseStream>> streams_ KERF_GUARDED_BY(mutex_);
  bool closed_ KERF_GUARDED_BY(mutex_) = false;
};

// One AcquireGraph call. It needs a thread only until it has answered, since a fleet holds far more
// leases than a server could have threads.
class LeaseStream final : public grpc::ServerWriteReactor<v1::AcquireGraphResponse>,
                          public std::enable_shared_from_this<LeaseStream> {
 public:
  explicit LeaseStream(LeaseStreams& owner) : owner_(owner) {}

  void Answer(Service& service, grpc::CallbackServerContext& context,
              const v1::AcquireGraphRequest& request) {
    const grpc::Status status =
        Serve(service, context, "AcquireGraph", Rights::kRun,
              [&](const calls::Call& call) -> absl::Status {
                KERF_ASSIGN_OR_RETURN(lease_, calls::AcquireGraph(call, request, response_));
                return absl::OkStatus();
              });
    if (status.ok()) {
      StartWrite(&response_);
    } else {
      Finish(status);
    }
  }

  void End() {
    if (!ended_.exchange(true)) Settle();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) End();
    Settle();
  }

  void OnCancel() override { End(); }

  void OnDone() override {
    lease_.reset();
    owner_.Remove(shared_from_this());
  }

 private:
  // The stream finishes once its response is written and its end is asked for, in either order.
  void Settle() {
    if (--unsettled_ == 0) Finish({grpc::StatusCode::UNAVAILABLE, "the server ended the lease"});
  }

  LeaseStreams& owner_;
  v1::AcquireGraphResponse response_;
  std::optional<Usage::Lease> lease_;
  std::atomic<bool> ended_ = false;
  std::atomic<int> unsettled_ = 2;
};

void LeaseStreams::Add(const std::shared_ptr<LeaseStream>& stream) {
  const MutexLock lock(mutex_);
  streams_.insert(stream);
  if (closed_) stream->End();
}

void LeaseStreams::EndAll() {
  std::set<std::shared_ptr<LeaseStream>> open;
  {
    const MutexLock lock(mutex_);
    closed_ = true;
    open = streams_;
  }
  for (const auto& stream : open) stream->End();
}

class CompilerService final
    : public v1::CompilerService::WithCallbackMethod_AcquireGraph<v1::CompilerService::Service> {
 public:
  CompilerService(kerf::Service& service, LeaseStreams& leases)
      : service_(service), leases_(leases) {}

  KERF_UNARY(v1, Transform, kTransform)
  KERF_UNARY(v1, FinishTransform, kTransform)
  KERF_UNARY(v1, FindMissingWeights, kRun)
  KERF_UNARY(v1, ListGraphs, kRun)
  KERF_UNARY(v1, ListBackends, kRun)
  KERF_UNARY(v1, CheckPartitions, kRun)
  KERF_UNARY(v1, ListModels, kRun)
  KERF_UNARY(v1, Link, kFetch)
  KERF_UNARY(v1, Promote, kTransform)
  KERF_UNARY(v1, Rollback, kTransform)
  KERF_UNARY(v1, DeleteRevision, kAdmin)
  KERF_UNARY(v1, DeleteModel, kAdmin)
  KERF_UNARY(v1, CollectGarbage, kAdmin)

  grpc::Status UploadWeights(grpc::ServerContext* context,
                             grpc::ServerReader<v1::UploadWeightsRequest>* reader,
                             v1::UploadWeightsResponse* /*response*/) override {
    const auto next = [&](v1::UploadWeightsRequest& piece) { return reader->Read(&piece); };
    return Serve(service_, *context, "UploadWeights", Rights::kRun,
                 [&](const calls::Call& call) { return calls::UploadWeights(call, next); });
  }

  grpc::Status FetchFile(grpc::ServerContext* context, const v1::FetchFileRequest* request,
                         grpc::ServerWriter<v1::FetchFileResponse>* writer) override {
    const auto send = [&](const v1::FetchFileResponse& piece) { return writer->Write(piece); };
    return Serve(service_, *context, "FetchFile", Rights::kFetch,
                 [&](const calls::Call& call) { return calls::FetchFile(call, *request, send); });
  }

  grpc::ServerWriteReactor<v1::AcquireGraphResponse>* AcquireGraph(
      grpc::CallbackServerContext* context, const v1::AcquireGraphRequest* request) override {
    const auto stream = std::make_shared<LeaseStream>(leases_);
    leases_.Add(stream);
    try {
      // A compile must not block gRPC's own threads. The server waits for the call when it stops.
      std::thread([this, stream, context, request] {
        stream->Answer(service_, *context, *request);
      }).detach();
    } catch (const std::system_error&) {
      stream->Finish({grpc::StatusCode::RESOURCE_EXHAUSTED, "the server is out of threads"});
    }
    return stream.get();
  }

 private:
  kerf::Service& service_;
  LeaseStreams& leases_;
};

class InferenceService final
    : public inference::GRPCInferenceService::WithCallbackMethod_ModelInfer<
          inference::GRPCInferenceService::Service> {
 public:
  explicit InferenceService(kerf::Service& service) : service_(service) {}

  KERF_PROBE(inference, ServerLive)
  KERF_PROBE(inference, ServerReady)
  KERF_PROBE(inference, ServerMetadata)
  KERF_UNARY(inference, ModelReady, kRun)
  KERF_UNARY(inference, ModelMetadata, kRun)
  KERF_UNARY(inference, ModelConfig, kRun)
  KERF_UNARY(inference, ModelStatistics, kRun)
  KERF_UNARY(inference, RepositoryIndex, kRun)

  grpc::ServerUnaryReactor* ModelInfer(grpc::CallbackServerContext* context,
                                       const inference::ModelInferRequest* request,
                                       inference::ModelInferResponse* response) override {
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    const auto scope = std::make_shared<calls::CallScope>(
        service_, ArrivalOf(*context, "ModelInfer", Rights::kRun));
    const auto ticket = slow_calls_.Add([reactor] { reactor->StartSendInitialMetadata(); });
    const auto finish = [this, ticket, scope, context, reactor](const absl::Status& status) {
      slow_calls_.Remove(ticket);
      reactor->Finish(ToGrpc(scope->End(status), *context));
    };
    const absl::StatusOr<calls::Call> call = scope->Admit();
    call.ok() ? calls::ModelInfer(*call, *request, *response, finish) : finish(call.status());
    return reactor;
  }

 private:
  kerf::Service& service_;
  SlowCalls slow_calls_;
};

// gRPC keeps a call's interceptor until it has written the answer.
class CallCounter final : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit CallCounter(OpenCalls& calls) : calls_(calls) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* call) override {
    // Streams of health and reflection stay open for as long as their clients like.
    const bool is_ours =
        call->method() != nullptr && !std::string_view(call->method()).starts_with("/grpc.");
    return is_ours ? new Counted(calls_) : nullptr;
  }

 private:
  class Counted final : public grpc::experimental::Interceptor {
   public:
    explicit Counted(OpenCalls& calls) : calls_(calls) { calls_.Begin(); }
    ~Counted() override { calls_.End(); }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;

    void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
      batch->Proceed();
    }

   private:
    OpenCalls& calls_;
  };

  OpenCalls& calls_;
};

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> CredentialsFor(const TlsFiles& tls) {
  if (tls.certificate.empty()) return grpc::InsecureServerCredentials();
  for (const std::string& path : {tls.certificate, tls.key, tls.client_ca}) {
    if (!path.empty()) KERF_RETURN_IF_ERROR(ReadFile(path).status());
  }
  const auto files = std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      tls.key, tls.certificate, tls.client_ca, /*refresh_interval_sec=*/1);
  KERF_RETURN_IF_ERROR(Within("the TLS files are not usable", files->ValidateCredentials()));
  KERF_ASSIGN_OR_RETURN(auto options,
                        grpc::experimental::TlsServerCredentialsOptions::Create(files));
  if (!tls.client_ca.empty()) {
    options.set_root_certificate_provider(files);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return grpc::experimental::TlsServerCredentials(options);
}

}  // namespace

struct RpcServer::State {
  explicit State(Service& service) : service(service) {}

  void ReportHealth() const {
    const bool is_ready = service.CheckReady().ok();
    for (const char* name : {"", v1::CompilerService::service_full_name(),
                             inference::GRPCInferenceService::service_full_name()})
      server->GetHealthCheckService()->SetServingStatus(name, is_ready);
  }

  Service& service;
  OpenCalls open_calls;
  LeaseStreams leases;
  CompilerService compiler{service, leases};
  InferenceService inference{service};
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<grpc::experimental::PassiveListener> listener;
  std::optional<PeriodicTask> health_checks;
};

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(Service& service, const TlsFiles& tls) {
  KERF_ASSIGN_OR_RETURN(const std::shared_ptr<grpc::ServerCredentials> credentials,
                        CredentialsFor(tls));
  grpc::EnableDefaultHealthCheckService(true);
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  auto state = std::make_unique<State>(service);
  grpc::ServerBuilder builder;
  builder.RegisterService(&state->compiler).RegisterService(&state->inference);
  // With some to spare, so that most requests that are too large get an error that names the
  // setting.
  const ServerLimits& limits = service.limits();
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(std::max(limits.net_bytes, limits.run_bytes) + (4 * kUploadPieceBytes)));
  // A lease is a stream on which nothing is sent, so only pings find a peer that is gone.
  const int keepalive = static_cast<int>(service.config.keepalive_seconds * 1000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
                             std::max(keepalive, kSlowestPingMilliseconds));
  builder.AddChannelArgument("grpc.http2.ping_timeout_ms",
                             std::max(keepalive, kSlowestPingMilliseconds));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // Our clients ping to tell a long compile from a dead server.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(std::make_unique<CallCounter>(state->open_calls));
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  builder.experimental().AddPassiveListener(credentials, state->listener);
  state->server = builder.BuildAndStart();
  if (state->server == nullptr) return absl::InternalError("cannot start the gRPC server");
  if (!service.embedded) {
    state->ReportHealth();
    state->health_checks.emplace(kHealthInterval,
                                 std::bind_front(&State::ReportHealth, state.get()));
  }
  return std::unique_ptr<RpcServer>(new RpcServer(std::move(state)));
}

RpcServer::RpcServer(std::unique_ptr<State> state) : state_(std::move(state)) {}

RpcServer::~RpcServer() {
  state_->health_checks.reset();
  state_->leases.EndAll();
  state_->server->Shutdown(std::chrono::system_clock::now());
}

void RpcServer::Adopt(FileDescriptor connection) {
  if (state_->listener->AcceptConnectedFd(connection.get()).ok()) connection.Release();
}

void RpcServer::Drain(std::chrono::steady_clock::time_point since) {
  grpc::Server& server = *state_->server;
  if (state_->service.phase != Service::Phase::kReplaced)
    server.GetHealthCheckService()->Shutdown();
  SendGoaways(server);
  state_->leases.EndAll();
  // Some connections may still have been in their handshakes.
  state_->open_calls.Drain(since, [&server] { SendGoaways(server); });
}

std::shared_ptr<grpc::Channel> RpcServer::InProcessChannel() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  return state_->server->InProcessChannel(arguments);
}

}  // namespace kerf
