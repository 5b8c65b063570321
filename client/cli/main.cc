// kerf

#include <CLI/CLI.hpp>
#include <iostream>
#include <limits>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "client/cli/commands.h"
#include "client/cli/request.h"
#include "core/base/text.h"

namespace kerf::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

// Makes a flag's syntax part of the usage, so that a mistake in it exits with kWrongUsage.
template <typename Parse>
CLI::Validator Syntax(Parse parse) {
  return {[parse](const std::string& text) { return std::string(parse(text).status().message()); },
          ""};
}

CLI::Validator Utf8() {
  return {[](const std::string& text) { return IsValidName(text) ? "" : "must be UTF-8 text"; },
          ""};
}

CLI::Validator AtLeastOne() {
  return CLI::Range(int64_t{1}, std::numeric_limits<int64_t>::max()).description("");
}

void AddServerFlag(CLI::App& command, Flags& flags) {
  command.add_option("--server", flags.server, "The kerfd to ask; without one, kerf does the work")
      ->type_name("ADDR")
      ->envname("KERF_SERVER");
  command
      .add_option("--config", flags.config, "Without a server: a JSON file of backends and limits")
      ->type_name("FILE");
}

void AddNetFlags(CLI::App& command, Flags& flags) {
  const auto add = [&](const std::string& name, auto& target, const std::string& type,
                       const std::string& help) {
    return command.add_option(name, target, help)->type_name(type)->allow_extra_args(false);
  };
  add("NET", flags.net, "", "An ONNX model, .onnx, or a Caffe2 predict net, .pb or .pbtxt")
      ->required();
  add("--spec", flags.spec, "FILE.json", "Bounds, shape hints and the weights' metadata");
  add("--weights", flags.weights, "INIT_NET", "An init net, to read the weights from");
  add("--input", flags.inputs, "NAME=DIMS[:DTYPE]", "An input's largest shape; may be repeated")
      ->check(Syntax(ParseInputFlag));
  add("--max-batch", flags.max_batch, "N", "The most rows in a batch")->check(AtLeastOne());
  add("--max-seq", flags.max_seq, "N", "The longest sequence, or Caffe2 index list")
      ->check(AtLeastOne());
  add("--dim", flags.dims, "NAME=N",
      "The largest size of an ONNX model's dimension; may be repeated")
      ->check(Syntax(ParseDimFlag));
  command.add_flag("--freeze-initializers", flags.freeze_initializers,
                   "Take ONNX initializers that are also inputs for weights");
  add("--model-id", flags.model_id, "ID", "The name to cache the graphs under")->check(Utf8());
  add("--backend", flags.backend, "NAME", "Use only this backend")->check(Utf8());
  add("--block", flags.block, "3,7-9", "Keep the ops at these positions on the host")
      ->delimiter(',')
      ->check(Syntax(ParseBlockFlag));
  add("--block-op", flags.block_ops, "TYPE", "Keep ops of this type on the host; may be repeated")
      ->delimiter(',')
      ->check(Utf8());
  add("--min-ops", flags.min_ops, "N", "Keep smaller partitions on the host")->check(AtLeastOne());
  add("--weights-version", flags.weights_version, "TEXT",
      "Tells weight sets apart when only their metadata is sent")
      ->check(Utf8());
  add("--affinity", flags.affinity, "KEY", "What proxies hash on, in place of the model id")
      ->check(Utf8());
  add("--debug", flags.debug, "DIR", "Write the graph after each pass into this folder");
  AddServerFlag(command, flags);
}

int Main(int argc, char** argv) {
  Flags flags;
  absl::Status (*run)(const Flags&) = nullptr;
  CLI::App app("Cuts a net into the parts that a backend can run, for kerfd to compile and share.",
               "kerf");
  app.set_version_flag("--version", "kerf " KERF_VERSION);
  app.require_subcommand(1);
  const auto add_command = [&](const std::string& name, decltype(run) function,
                               const std::string& summary, const std::string& example) -> auto& {
    return *app.add_subcommand(name, summary)
                ->footer("Example: kerf " + name + " " + example)
                ->callback([&run, function] { run = function; });
  };

  CLI::App& transform =
      add_command("transform", Transform, "Put Onnxifi ops in place of what a backend can run",
                  "model.onnx -o thin.onnx --max-batch 32 --max-seq 256");
  AddNetFlags(transform, flags);
  transform.add_option("-o,--out", flags.out, "Where to write the net")
      ->type_name("OUT")
      ->required();
  transform.add_option("--report", flags.report, "Where to write each op's place and reason")
      ->type_name("FILE.json");

  transform
      .add_option("--out-weights", flags.out_weights,
                  "Let the service hold the offloaded weights, and write an init net of the rest")
      ->type_name("INIT_NET")
      ->needs("--weights");
  transform.add_flag("--offload-lookups", flags.offload_lookups, "Offload the sparse lookups too");
  transform
      .add_option("--adjust-batch", flags.adjust_batch,
                  "Who pads for fixed shapes: the backend's side, or AdjustBatch ops in the net")
      ->check(CLI::IsMember({"backend", "ops"}))
      ->capture_default_str();
  transform.add_flag("--keep-edge-ops", flags.keep_edge_ops,
                     "Return the net with its Declare and Export ops");

  CLI::App& convert = add_command(
      "convert", Convert, "Write the whole net as one plain ONNX model",
      "predict_net.pb --weights init_net.pb --input data=8,3,224,224 --max-batch 8 -o model.onnx");
  AddNetFlags(convert, flags);
  convert.add_option("-o,--out", flags.out, "Where to write the model")
      ->type_name("MODEL.onnx")
      ->required();

  CLI::App& shapes = add_command("shapes", Shapes, "Print the largest shape of every blob",
                                 "predict_net.pb --spec spec.json");
  AddNetFlags(shapes, flags);
  shapes.add_flag("--json", flags.json, "Print JSON");

  CLI::App& graphs = add_command("graphs", Graphs, "List the cached graphs and their names",
                                 "--server 127.0.0.1:7450");
  AddServerFlag(graphs, flags);
  graphs.add_flag("--json", flags.json, "Print JSON");

  CLI::App& remove =
      add_command("delete", Delete, "Remove a model's versions, and the files that only they need",
                  "ranker-v1 --server 127.0.0.1:7450");
  remove.add_option("MODEL_ID", flags.model_id, "As 'kerf graphs' lists it, without the position")
      ->type_name("")
      ->required()
      ->check(Utf8());
  AddServerFlag(remove, flags);

  CLI::App& collect = add_command("gc", CollectGarbage, "Remove the files that no version needs",
                                  "--server 127.0.0.1:7450");
  collect
      .add_option("--grace", flags.grace, "Keep those that are younger than this (default: 600)")
      ->type_name("SECONDS")
      ->check(CLI::NonNegativeNumber.description(""));
  AddServerFlag(collect, flags);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  // gRPC and protobuf would log each failure that we then report ourselves.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  absl::Status status;
  try {
    status = run(flags);
  } catch (const std::exception& error) {
    status = absl::UnknownError(error.what());
  }
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
  if (status.ok()) return 0;
  std::cerr << "kerf: " << Printable(status.message()) << '\n';
  return kFailure;
}

}  // namespace
}  // namespace kerf::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can get here.
int main(int argc, char** argv) { return kerf::cli::Main(argc, argv); }
