#include "server/rest/answer.h"

#include <future>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "base/reason.h"
#include "base/status.h"
#include "base/text.h"
#include "google/protobuf/json/json.h"
#include "inference/inference.pb.h"
#include "server/rest/inflate.h"
#include "server/rest/route.h"
#include "server/rest/write_infer.h"
#include "server/rpc/serve.h"

namespace kerf::rest {
namespace {

using calls::Call;
using Code = absl::StatusCode;

unsigned HttpStatusOf(const absl::Status& error) {
  const std::string why = reason::Of(error);
  if (why == reason::kOverloaded) return 429;
  if (why == reason::kNoRoom || why == reason::kQuarantined || why == reason::kMissingWeight)
    return 503;
  // clang-format off
  switch (error.code()) {
    case Code::kInvalidArgument:
    case Code::kFailedPrecondition:
    case Code::kOutOfRange:        return 400;
    case Code::kUnauthenticated:   return 401;
    case Code::kPermissionDenied:  return 403;
    case Code::kNotFound:          return 404;
    case Code::kResourceExhausted: return 413;
    case Code::kCancelled:         return 499;
    case Code::kUnimplemented:     return 501;
    case Code::kUnavailable:       return 503;
    case Code::kDeadlineExceeded:  return 504;
    default:                       return 500;
  }
  // clang-format on
}

Response JsonResponse(unsigned status, std::string json) {
  return {status, {{"Content-Type", "application/json"}}, {std::move(json)}};
}

Response ErrorResponse(unsigned status, std::string_view message) {
  return JsonResponse(status, Json{{"error", Printable(message)}}.dump());
}

Response ErrorResponse(const calls::Reply& reply) {
  Response response = ErrorResponse(HttpStatusOf(reply.status), reply.status.message());
  response.headers.emplace_back(reason::kRequestIdKey, reply.request_id);
  if (std::string why = reason::Of(reply.status); !why.empty())
    response.headers.emplace_back(reason::kKey, std::move(why));
  if (absl::IsUnauthenticated(reply.status))
    response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message) {
  google::protobuf::json::PrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  KERF_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(message, &json, options));
  return json;
}

absl::StatusOr<Response> Respond(const google::protobuf::Message& answer, bool is_true = true) {
  KERF_ASSIGN_OR_RETURN(std::string json, ToJson(answer));
  // The protocol says "false" with a 4xx.
  return JsonResponse(is_true ? 200 : 400, std::move(json));
}

absl::StatusOr<Response> Probe(Service& service, std::string_view call) {
  if (call == "ServerLive") {
    inference::ServerLiveResponse answer;
    KERF_RETURN_IF_ERROR(calls::ServerLive(service, {}, answer));
    return Respond(answer, answer.live());
  }
  if (call == "ServerReady") {
    inference::ServerReadyResponse answer;
    KERF_RETURN_IF_ERROR(calls::ServerReady(service, {}, answer));
    return Respond(answer, answer.ready());
  }
  inference::ServerMetadataResponse answer;
  KERF_RETURN_IF_ERROR(calls::ServerMetadata(service, {}, answer));
  return Respond(answer);
}

template <typename Question, typename Reply>
absl::StatusOr<Reply> AskAbout(const Route& route, const Call& call,
                               absl::Status (*method)(const Call&, const Question&, Reply&)) {
  Question question;
  question.set_name(route.model);
  question.set_version(route.version);
  Reply answer;
  KERF_RETURN_IF_ERROR(method(call, question, answer));
  return answer;
}

absl::StatusOr<Response> Index(const Call& call, const Request& request) {
  inference::RepositoryIndexRequest question;
  if (!absl::StripAsciiWhitespace(request.body).empty() &&
      !google::protobuf::json::JsonStringToMessage(request.body, &question).ok())
    return Invalid(R"(the body must be empty, or like {"ready": true})");
  inference::RepositoryIndexResponse answer;
  KERF_RETURN_IF_ERROR(calls::RepositoryIndex(call, question, answer));
  std::string list;
  for (const auto& model : answer.models()) {
    KERF_ASSIGN_OR_RETURN(const std::string json, ToJson(model));
    absl::StrAppend(&list, list.empty() ? "" : ",", json);
  }
  return JsonResponse(200, absl::StrCat("[", list, "]"));
}

absl::Status Decode(Request& request, int64_t most_bytes, inference::ModelInferRequest& question,
                    BinaryOutputs& binary) {
  std::string body = std::move(request.body);
  const std::string encoding = absl::AsciiStrToLower(request.header("Content-Encoding"));
  if (encoding == "gzip" || encoding == "deflate") {
    KERF_ASSIGN_OR_RETURN(body, Inflate(body, most_bytes));
  } else if (!encoding.empty() && encoding != "identity") {
    return Invalid("the Content-Encoding %s is not gzip or deflate", Quote(encoding));
  }
  size_t json_bytes = body.size();
  if (const std::string_view length = request.header(kJsonLengthHeader);
      !length.empty() && (!absl::SimpleAtoi(length, &json_bytes) || json_bytes > body.size())) {
    return Invalid("%s is %s, but the body has %d bytes", kJsonLengthHeader, Quote(length),
                   body.size());
  }
  return ReadInfer(body, json_bytes, most_bytes, question, binary);
}

absl::StatusOr<Response> Infer(const Route& route, const Call& call, Request& request) {
  inference::ModelInferRequest question;
  question.set_model_name(route.model);
  question.set_model_version(route.version);
  BinaryOutputs binary;
  KERF_RETURN_IF_ERROR(Decode(request, call.service.limits().run_bytes, question, binary));
  inference::ModelInferResponse answer;
  // The thread that answers may still be in set_value when this one goes on.
  const auto done = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> outcome = done->get_future();
  calls::ModelInfer(call, question, answer,
                    [done](absl::Status status) { done->set_value(std::move(status)); });
  KERF_RETURN_IF_ERROR(outcome.get());
  return WriteInfer(answer, binary);
}

absl::StatusOr<Response> Dispatch(const Route& route, const Call& call, Request& request) {
  if (!route.model.empty() && !IsValidName(route.model))
    return Error(Code::kNotFound, "model %s is not known", Quote(route.model));
  if (route.call == "ModelInfer") return Infer(route, call, request);
  if (route.call == "RepositoryIndex") return Index(call, request);
  if (route.call == "ModelReady") {
    KERF_ASSIGN_OR_RETURN(const auto answer, AskAbout(route, call, calls::ModelReady));
    return JsonResponse(answer.ready() ? 200 : 400,
                        Json{{"name", route.model}, {"ready", answer.ready()}}.dump());
  }
  if (route.call == "ModelConfig") {
    KERF_ASSIGN_OR_RETURN(const auto answer, AskAbout(route, call, calls::ModelConfig));
    return Respond(answer.config());
  }
  if (route.call == "ModelStatistics") {
    KERF_ASSIGN_OR_RETURN(const auto answer, AskAbout(route, call, calls::ModelStatistics));
    return Respond(answer);
  }
  KERF_ASSIGN_OR_RETURN(const auto answer, AskAbout(route, call, calls::ModelMetadata));
  return Respond(answer);
}

bool IsProbe(const Route& route) { return route.call.starts_with("Server"); }

bool Allows(const Route& route, std::string_view method) {
  return method == route.http_method || (method == "HEAD" && route.http_method == "GET");
}

}  // namespace

bool WantsBody(const Service& service, const Request& request) {
  const std::optional<Route> route = RouteOf(request.path);
  return route && route->http_method == "POST" &&
         service.access.Admit(request.header("Authorization"), Rights::kRun).ok();
}

Response Answer(Service& service, Request& request, bool is_too_large) {
  const std::optional<Route> route = RouteOf(request.path);
  if (!route)
    return ErrorResponse(404,
                         "kerfd has no such route; try /v2/models/NAME or /v2/models/NAME/infer");
  if (!Allows(*route, request.method)) {
    Response response = ErrorResponse(405, absl::StrCat("this route takes ", route->http_method));
    response.headers.emplace_back("Allow", route->http_method);
    return response;
  }
  calls::Arrival arrival{.method = route->call,
                         .needs = IsProbe(*route) ? Rights::kNone : Rights::kRun,
                         .authorization = request.header("Authorization"),
                         .cancelled = request.cancelled,
                         .affinity = request.header("kerf-affinity"),
                         .parent = {request.header("traceparent"), request.header("tracestate")},
                         .protocol = "http"};
  Response response;
  const auto keep = [&](absl::StatusOr<Response> made) {
    KERF_ASSIGN_OR_RETURN(response, std::move(made));
    return absl::OkStatus();
  };
  const auto serve = [&](const Call& call) {
    if (!is_too_large) return keep(Dispatch(*route, call, request));
    return Error(Code::kResourceExhausted,
                 "the body has more than %d bytes, the limit for one run (limits.run_bytes)",
                 service.limits().run_bytes);
  };
  const calls::Reply reply =
      IsProbe(*route)
          ? calls::CallScope(service, std::move(arrival)).End(keep(Probe(service, route->call)))
          : calls::Serve(service, std::move(arrival), serve);
  return reply.status.ok() ? std::move(response) : ErrorResponse(reply);
}

}  // namespace kerf::rest
