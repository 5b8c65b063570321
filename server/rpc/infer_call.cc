#include <list>
#include <thread>
#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "inference/inference.pb.h"
#include "server/common/without_throwing.h"
#include "server/rpc/calls.h"

namespace kerf::calls {
namespace {

using InputTensor = inference::ModelInferRequest::InferInputTensor;

template <typename T, typename Field>
absl::StatusOr<std::string> Pack(const Field& field) {
  std::string bytes;
  bytes.reserve(field.size() * sizeof(T));
  for (const auto wide : field) {
    const auto element = static_cast<T>(wide);
    if constexpr (sizeof(T) < sizeof(wide)) {
      if (!std::in_range<T>(wide)) return Invalid("%d is out of range", wide);
    }
    bytes.append(reinterpret_cast<const char*>(&element), sizeof(T));
  }
  return bytes;
}

absl::StatusOr<std::string> PackContents(const inference::InferTensorContents& contents,
                                         DType dtype) {
  // clang-format off
  switch (dtype) {
    case DType::kBool:    return Pack<bool>(contents.bool_contents());
    case DType::kInt8:    return Pack<int8_t>(contents.int_contents());
    case DType::kInt16:   return Pack<int16_t>(contents.int_contents());
    case DType::kInt32:   return Pack<int32_t>(contents.int_contents());
    case DType::kInt64:   return Pack<int64_t>(contents.int64_contents());
    case DType::kUInt8:   return Pack<uint8_t>(contents.uint_contents());
    case DType::kUInt16:  return Pack<uint16_t>(contents.uint_contents());
    case DType::kUInt32:  return Pack<uint32_t>(contents.uint_contents());
    case DType::kUInt64:  return Pack<uint64_t>(contents.uint64_contents());
    case DType::kFloat32: return Pack<float>(contents.fp32_contents());
    case DType::kFloat64: return Pack<double>(contents.fp64_contents());
    default: break;
  }
  // clang-format on
  return Invalid("its datatype must be sent in raw_input_contents");
}

// The views point into `request` and `packed`.
absl::StatusOr<std::vector<TensorView>> DecodeInputs(const inference::ModelInferRequest& request,
                                                     std::list<std::string>& packed) {
  const bool raw = !request.raw_input_contents().empty();
  if (raw && request.raw_input_contents_size() != request.inputs_size()) {
    return Invalid("the request has %d inputs but %d raw_input_contents", request.inputs_size(),
                   request.raw_input_contents_size());
  }
  std::vector<TensorView> views;
  for (int i = 0; i < request.inputs_size(); ++i) {
    const InputTensor& input = request.inputs(i);
    const std::optional<DType> dtype = DTypeFromInferenceName(input.datatype());
    if (!dtype) {
      return Invalid("input %s has the unsupported datatype %s", Quote(input.name()),
                     Quote(input.datatype()));
    }
    if (raw && input.has_contents()) {
      return Invalid("input %s has both raw and typed contents", Quote(input.name()));
    }
    if (!raw) {
      absl::StatusOr<std::string> bytes = PackContents(input.contents(), *dtype);
      if (!bytes.ok()) return Within("input " + Quote(input.name()), bytes.status());
      packed.push_back(*std::move(bytes));
    }
    views.push_back({input.name(), *dtype, std::span(input.shape().data(), input.shape_size()),
                     raw ? request.raw_input_contents(i) : packed.back()});
  }
  return views;
}

absl::StatusOr<std::vector<uint32_t>> ChooseOutputs(const inference::ModelInferRequest& request,
                                                    const std::vector<Port>& ports) {
  std::vector<uint32_t> chosen;
  std::map<std::string_view, uint32_t> unchosen;
  for (uint32_t i = 0; i < ports.size(); ++i) {
    if (request.outputs().empty()) {
      chosen.push_back(i);
    } else {
      unchosen[ports[i].name] = i;
    }
  }
  for (const auto& wanted : request.outputs()) {
    const auto entry = unchosen.extract(wanted.name());
    if (!entry) return Invalid("output %s is unknown or asked for twice", Quote(wanted.name()));
    chosen.push_back(entry.mapped());
  }
  return chosen;
}

// One ModelInfer call, from its request to its response.
class Inference : public std::enable_shared_from_this<Inference> {
 public:
  Inference(Call call, const inference::ModelInferRequest& request,
            inference::ModelInferResponse& response, std::function<void(absl::Status)> done)
      : call_(std::move(call)), request_(request), response_(response), done_(std::move(done)) {}

  void Start() {
    const absl::StatusOr<GraphName> name = GraphName::Parse(request_.model_name());
    if (!name.ok()) {
      done_(name.status());
      return;
    }
    if (auto known = call_.tenant.FindKnown(*name, request_.model_version())) {
      Submit(std::move(known));
      return;
    }
    // The disk and the bucket must not block gRPC's own threads.
    const absl::Status started = WithoutThrowing([&] {
      std::thread(&Inference::FindAndSubmit, shared_from_this(), *name).detach();
      return absl::OkStatus();
    });
    if (!started.ok()) done_(started);
  }

 private:
  void FindAndSubmit(const GraphName& name) {
    auto version = WithoutThrowing(
        [&] { return call_.tenant.Find(name, request_.model_version(), call_.cancelled); });
    version.ok() ? Submit(*std::move(version)) : done_(version.status());
  }

  void Submit(std::shared_ptr<const Version> version) {
    version_ = std::move(version);
    absl::StatusOr<RunRequest> run = WithoutThrowing([this] { return Decode(); });
    run.ok() ? call_.service.runtime().Submit(*std::move(run)) : done_(run.status());
  }

  absl::StatusOr<RunRequest> Decode() {
    const int64_t limit = call_.service.limits().run_bytes;
    if (const size_t size = request_.ByteSizeLong(); std::cmp_greater(size, limit)) {
      return Error(absl::StatusCode::kResourceExhausted,
                   "the request has %d bytes; the limit for one run is %d (limits.run_bytes)", size,
                   limit);
    }
    const Signature& signature = version_->source().signature;
    KERF_ASSIGN_OR_RETURN(const std::vector<TensorView> given, DecodeInputs(request_, packed_));
    KERF_ASSIGN_OR_RETURN(chosen_, ChooseOutputs(request_, signature.outputs));
    KERF_ASSIGN_OR_RETURN(std::vector<TensorView> inputs, signature.BindInputs(given));
    call_.tenant.usage().NoteUse(version_);
    const auto done = [self = shared_from_this()](const auto& outputs) {
      self->done_(outputs.ok() ? WithoutThrowing([&] { return self->Encode(*outputs); })
                               : self->WithOpNames(outputs.status()));
    };
    return RunRequest{call_.tenant.loader().LoadableOf(version_),
                      std::move(inputs),
                      chosen_,
                      call_.cancelled,
                      done,
                      version_->source().recipe};
  }

  absl::Status WithOpNames(const absl::Status& error) const {
    return Reworded(error, version_->source().op_names.RestoreIn(error.message()));
  }

  absl::Status Encode(std::span<const Block> outputs) {
    response_.set_model_name(request_.model_name());
    response_.set_model_version(version_->id);
    response_.set_id(request_.id());
    for (size_t i = 0; i < outputs.size(); ++i) {
      auto& out = *response_.add_outputs();
      out.set_name(version_->source().signature.outputs[chosen_[i]].name);
      out.set_datatype(Info(outputs[i].dtype).inference_name);
      out.mutable_shape()->Assign(outputs[i].dims.begin(), outputs[i].dims.end());
      response_.add_raw_output_contents(outputs[i].Packed());
    }
    return absl::OkStatus();
  }

  const Call call_;
  const inference::ModelInferRequest& request_;
  inference::ModelInferResponse& response_;
  const std::function<void(absl::Status)> done_;
  std::shared_ptr<const Version> version_;
  std::list<std::string> packed_;
  std::vector<uint32_t> chosen_;
};

}  // namespace

void ModelInfer(const Call& call, const inference::ModelInferRequest& request,
                inference::ModelInferResponse& response, std::function<void(absl::Status)> done) {
  std::make_shared<Inference>(call, request, response, std::move(done))->Start();
}

}  // namespace kerf::calls
