// The benchmarks' gRPC peer, in C++. It reads a request as JSON from each line of stdin, and
// answers with a line of seconds.
//
//   kerf_rpc_timer transform ADDRESS   a TransformRequest; the call
//   kerf_rpc_timer infer ADDRESS       a ModelInferRequest that returns its input; the mean call
//   kerf_rpc_timer upload ADDRESS      a size in bytes; the client's SHA-256, and the upload
//   kerf_rpc_timer echo ADDRESS        is a bare server for `infer`, and prints its port

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <iostream>
#include <random>

#include "base/digest.h"
#include "client/api/client.h"
#include "google/protobuf/util/json_util.h"
#include "inference/inference.grpc.pb.h"

namespace kerf {
namespace {

void Check(bool holds, std::string_view problem) {
  if (!holds) throw std::runtime_error(std::string(problem));
}
void Check(const absl::Status& status) { Check(status.ok(), status.message()); }

double SecondsOf(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <typename Message>
Message FromJson(const std::string& json) {
  Message message;
  Check(google::protobuf::util::JsonStringToMessage(json, &message));
  return message;
}

class Echo final : public inference::GRPCInferenceService::Service {
 public:
  grpc::Status ModelInfer(grpc::ServerContext* /*context*/,
                          const inference::ModelInferRequest* request,
                          inference::ModelInferResponse* response) override {
    *response->mutable_raw_output_contents() = request->raw_input_contents();
    return grpc::Status::OK;
  }
};

void ServeEcho(const std::string& address) {
  Echo echo;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort(address, grpc::InsecureServerCredentials(), &port)
                          .RegisterService(&echo)
                          .BuildAndStart();
  std::cout << port << '\n' << std::flush;
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
}

void TimeInfer(const std::shared_ptr<grpc::Channel>& channel, const std::string& json) {
  constexpr int kCalls = 1000;
  const auto request = FromJson<inference::ModelInferRequest>(json);
  inference::GRPCInferenceService::Stub stub(channel);
  std::cout << SecondsOf([&] {
                 for (int i = 0; i < kCalls; ++i) {
                   grpc::ClientContext context;
                   inference::ModelInferResponse response;
                   const grpc::Status status = stub.ModelInfer(&context, request, &response);
                   Check(status.ok(), status.error_message());
                   Check(response.raw_output_contents(0) == request.raw_input_contents(0),
                         "a wrong answer");
                 }
               }) / kCalls;
}

void TimeUpload(const Client& client, size_t size) {
  std::string weight(size, '\0');
  std::ranges::generate(weight, std::minstd_rand(std::random_device()()));
  std::string digest;
  std::cout << SecondsOf([&] { digest = Digest::Of(weight).hex(); }) << ' ' << SecondsOf([&] {
    const auto sent = client.UploadWeights({{digest, WeightReader::Of(weight)}}, "bench");
    Check(sent.status());
    Check(std::cmp_equal(*sent, size), "the server had the weight already");
  });
}

void Run(std::string_view mode, const std::string& address) {
  if (mode == "echo") {
    ServeEcho(address);
    return;
  }
  const absl::StatusOr<Client> client = Client::For(address, {});
  Check(client.status());
  const auto channel = grpc::CreateChannel(address, grpc::InsecureChannelCredentials());
  for (std::string line; std::getline(std::cin, line); std::cout << '\n' << std::flush) {
    if (mode == "infer") {
      TimeInfer(channel, line);
    } else if (mode == "upload") {
      TimeUpload(*client, std::stoull(line));
    } else {
      const auto request = FromJson<v1::TransformRequest>(line);
      std::cout << SecondsOf([&] { Check(client->Transform(request).status()); });
    }
  }
}

}  // namespace
}  // namespace kerf

int main(int argc, char** argv) try {
  kerf::Check(argc == 3, "usage: kerf_rpc_timer transform|infer|upload|echo ADDRESS");
  std::ios::sync_with_stdio(false);
  kerf::Run(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
