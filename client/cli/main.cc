// kerf

#include <CLI/CLI.hpp>
#include <iostream>
#include <limits>
#include <nlohmann/json.hpp>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/openssl.h"
#include "base/suggest.h"
#include "base/text.h"
#include "client/cli/commands.h"
#include "client/cli/interrupt.h"
#include "client/cli/request.h"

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

// CLI::Range lets NaN through.
CLI::Validator NumberWithin(double least, double most) {
  return {[=](const std::string& text) {
            double number = 0;
            const bool fits = absl::SimpleAtod(text, &number) && number >= least && number <= most;
            return fits ? ""
                        : absl::StrCat(Quote(text), " is not a number from ", least, " to ", most);
          },
          ""};
}

CLI::Validator OneOf(const std::vector<std::string>& choices) {
  return {[=](const std::string& text) {
            if (std::ranges::count(choices, text) > 0) return std::string();
            return absl::StrCat(Quote(text), " is not ", absl::StrJoin(choices, " or "),
                                DidYouMean(text, choices));
          },
          ""};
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
  add("--pad", flags.pad, "NAME=VALUE,...",
      "Join requests of different lengths, extended with these values")
      ->delimiter(',')
      ->check(Syntax(ParsePadFlag));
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
  add("--offload", flags.offload, "all|worthwhile",
      "Offload all partitions, or those that are worth a call")
      ->check(OneOf({"all", "worthwhile"}));
  command.add_flag("--offload-lookups", flags.offload_lookups,
                   "Offload Caffe2's sparse ops where that is slower too");
  command.add_flag("--netdef-payloads", flags.netdef_payloads,
                   "Give backends a Caffe2 net's own ops, not ONNX");
  add("--weights-version", flags.weights_version, "TEXT",
      "Tells weight sets apart when only their metadata is sent")
      ->check(Utf8());
  add("--affinity", flags.affinity, "KEY", "What proxies hash on, in place of the model id")
      ->check(Utf8());
  add("--debug", flags.debug, "DIR", "Write the graph after each pass into this folder");
  AddServerFlag(command, flags);
}

void AddOutFlag(CLI::App& command, Flags& flags, const std::string& type, const std::string& help) {
  command.add_option("-o,--out", flags.out, help)->type_name(type)->required();
}

void AddRecipeFlag(CLI::App& command, Flags& flags) {
  command.add_option("--recipe", flags.recipe, "The engines and precisions that 'kerf tune' chose")
      ->type_name("FILE.json");
}

void AddAdjustBatchFlag(CLI::App& command, Flags& flags) {
  command
      .add_option("--adjust-batch", flags.adjust_batch,
                  "Who pads for fixed shapes: the backend's side, or AdjustBatch ops in the net")
      ->type_name("backend|ops")
      ->check(OneOf({"backend", "ops"}));
}

void AddTransformFlags(CLI::App& command, Flags& flags) {
  command
      .add_option("-o,--out", flags.out,
                  "Where to write the thin net; without it, callers run the model by name")
      ->type_name("OUT");
  command.add_flag("--stage", flags.stage, "Add a revision that runs only for callers who name it");
  AddRecipeFlag(command, flags);
  command.add_option("--report", flags.report, "Where to write each op's place and reason")
      ->type_name("FILE.json");
  command
      .add_option("--out-weights", flags.out_weights,
                  "Let the service hold the offloaded weights, and write an init net of the rest")
      ->type_name("INIT_NET")
      ->needs("--weights")
      ->needs("--out");
  AddAdjustBatchFlag(command, flags);
  command.add_flag("--keep-edge-ops", flags.keep_edge_ops,
                   "Return the net with its Declare and Export ops");
}

CLI::Option* AddPortableFlag(CLI::App& command, Flags& flags) {
  return command.add_flag("--portable", flags.portable, "Leave out all that depends on the CPU");
}

CLI::Option* AddKernelsFlag(CLI::App& command, Flags& flags) {
  return command.add_flag("--kernels", flags.kernels,
                          "Use kerf's own kernels, for which workers register libkerf_ort_ops.so");
}

void AddLinkFlags(CLI::App& command, Flags& flags) {
  const CLI::Option* net = command.get_option("NET")->required(false)->description(
      "An ONNX model, a thin one, a folder of them, or a Caffe2 predict net");
  const CLI::Option* model =
      command.add_option("--model", flags.model, "In place of NET: a model that was transformed")
          ->type_name("ID[@REVISION]")
          ->check(Utf8());
  AddOutFlag(command, flags, "OUT", "Where to write the model, .onnx, or the folder");
  AddRecipeFlag(command, flags);
  AddPortableFlag(command, flags);
  AddKernelsFlag(command, flags);
  command.add_flag("--copy", flags.copy, "Copy the weights' files, and make no hard links");
  command.parse_complete_callback([&command, net, model] {
    if (net->empty() && model->empty()) throw CLI::RequiredError("NET or --model");
    for (const char* name : {"NET", "--weights", "--spec", "--freeze-initializers", "--recipe"}) {
      if (!model->empty() && command.count(name) > 0) throw CLI::ExcludesError("--model", name);
    }
  });
}

void AddExplainFlags(CLI::App& command, Flags& flags) {
  AddRecipeFlag(command, flags);
  command.add_flag("--json", flags.json, "Print JSON, with every op");
  command.add_option("--html", flags.html, "Write a page with the graph; needs Graphviz")
      ->type_name("FILE");
  command
      .add_option("--require-offload", flags.require_offload,
                  "Fail if a smaller share of the ops is offloaded")
      ->type_name("PERCENT")
      ->transform([](const std::string& text) { return std::string(absl::StripSuffix(text, "%")); })
      ->check(NumberWithin(0, 100));
  AddAdjustBatchFlag(command, flags);
}

void AddVerifyFlags(CLI::App& command, Flags& flags) {
  AddRecipeFlag(command, flags);
  command.add_flag("--link", flags.link, "Check the linked model, not the transformed net");
  AddPortableFlag(command, flags)->needs("--link");
  AddKernelsFlag(command, flags)->needs("--link");
  command
      .add_option("--caffe2-python", flags.caffe2_python,
                  "For a Caffe2 net: a Python that has Caffe2")
      ->type_name("PATH");
  command
      .add_option("--ort-python", flags.ort_python,
                  "For an ONNX model: a Python whose ONNX Runtime is the judge")
      ->type_name("PATH");
  command
      .add_option("--feed", flags.feeds,
                  "An input's values, in place of seeded ones; may be repeated")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        return absl::StrContains(text, '=') ? "" : "must be NAME=FILE.npy";
      });
  command.add_option("--seed", flags.seed, "Draws other inputs")->type_name("N");
  command
      .add_option("--tolerance", flags.tolerance,
                  "The error allowed, as a share of an output's largest magnitude (default: 1e-3)")
      ->type_name("X")
      ->check(NumberWithin(0, 1));
}

void AddTuneFlags(CLI::App& command, Flags& flags) {
  AddOutFlag(command, flags, "RECIPE.json", "Where to write the recipe");
  command
      .add_option("--samples", flags.samples,
                  "An array for each input, with a row for each sample; or a folder with such a "
                  "file for each request")
      ->type_name("FILE.npz|DIR")
      ->required();
  command
      .add_option(
          "--tolerance", flags.tolerance,
          "Allow lower precision with this error, as a share of an output's largest magnitude")
      ->type_name("X")
      ->check(NumberWithin(0, 1));
  command
      .add_option("--min-cosine", flags.min_cosine,
                  "Allow lower precision while each output keeps this cosine with the source's")
      ->type_name("C")
      ->check(NumberWithin(0, 1))
      ->excludes("--tolerance");
  command
      .add_option("--for", flags.objective, "Time one caller, or many whose requests may be joined")
      ->type_name("latency|throughput")
      ->check(OneOf({"latency", "throughput"}));
  command
      .add_option("--budget", flags.budget, "Stop searching in time to end by then (default: 300)")
      ->type_name("SECONDS")
      ->check(NumberWithin(1, 86400));
  command.add_flag("--link", flags.link, "Try only what a linked model can hold");
  command
      .add_option("--caffe2-python", flags.caffe2_python,
                  "For a Caffe2 net: a Python that has Caffe2, to judge by and for the host's ops")
      ->type_name("PATH");
}

using Command = absl::Status (*)(const Flags&);

// Parsing sets `chosen`.
void AddCommands(CLI::App& app, Flags& flags, Command& chosen) {
  const auto add = [&](const std::string& name, Command command, const std::string& summary,
                       const std::string& example) -> auto& {
    return *app.add_subcommand(name, summary)
                ->footer("Example:\n  kerf " + name + " " + example)
                ->callback([&chosen, command] { chosen = command; });
  };
  const auto add_for_net = [&](const auto&... arguments) -> auto& {
    CLI::App& command = add(arguments...);
    AddNetFlags(command, flags);
    return command;
  };
  AddLinkFlags(
      add_for_net("link", Link, "Write plain, optimized ONNX whose weights are shared files",
                  "model.onnx -o linked/model.onnx"),
      flags);
  add("prune", Prune, "Remove the weights' files that no linked model in a folder names", "linked")
      .add_option("DIR", flags.folder, "Searched with the folders under it")
      ->type_name("")
      ->required();
  AddExplainFlags(add_for_net("explain", Explain,
                              "Say what would be offloaded, why not the rest, and its memory",
                              "model.onnx --max-batch 32 --max-seq 256 --html model.html"),
                  flags);
  AddTransformFlags(
      add_for_net("transform", Transform,
                  "Deploy a model, and write a thin one that has Onnxifi ops for its partitions",
                  "model.onnx -o thin.onnx --max-batch 32 --max-seq 256"),
      flags);
  AddVerifyFlags(
      add_for_net("verify", Verify, "Check that the transformed net gives the source's outputs",
                  "model.onnx --max-batch 32 --max-seq 256"),
      flags);
  AddTuneFlags(
      add_for_net("tune", Tune, "Measure engines and precisions, and write a recipe with the best",
                  "model.onnx --samples samples.npz --min-cosine 0.99 -o recipe.json"),
      flags);
  add_for_net("shapes", Shapes, "Print the largest shape of every blob",
              "predict_net.pb --spec spec.json")
      .add_flag("--json", flags.json, "Print JSON");
  AddOutFlag(add_for_net("convert", Convert, "Write a whole Caffe2 net as one plain ONNX model",
                         "predict_net.pb --weights init_net.pb --spec spec.json -o plain.onnx"),
             flags, "MODEL.onnx", "Where to write the model");

  const auto add_for_model = [&](const std::string& argument, const std::string& help,
                                 const auto&... arguments) -> auto& {
    CLI::App& command = add(arguments...);
    command.add_option(argument, flags.model_id, help)->type_name("")->required()->check(Utf8());
    AddServerFlag(command, flags);
    return command;
  };
  CLI::App& models =
      add_for_model("MODEL_ID", "Only this model", "models", Models,
                    "List the models and their revisions", "ranker --server 127.0.0.1:7450");
  models.get_option("MODEL_ID")->required(false);
  models.add_flag("--json", flags.json, "Print JSON");
  add_for_model("MODEL_ID", "ID@REVISION, or ID for its newest revision", "promote", Promote,
                "Make a revision the live one", "ranker@3 --server 127.0.0.1:7450")
      .add_flag("--json", flags.json, "Print JSON");
  add_for_model("MODEL_ID", "As 'kerf models' lists it", "rollback", Rollback,
                "Go back to the revision that was live before", "ranker --server 127.0.0.1:7450")
      .add_flag("--json", flags.json, "Print JSON");

  CLI::App& graphs =
      add("graphs", Graphs, "List the cached graphs and their names", "--server 127.0.0.1:7450");
  AddServerFlag(graphs, flags);
  graphs.add_flag("--json", flags.json, "Print JSON");

  add_for_model("MODEL_ID", "ID for all of a model, or ID@REVISION", "delete", Delete,
                "Remove a model or one revision, and the files that only it needs",
                "ranker-v1 --server 127.0.0.1:7450");

  CLI::App& collect = add("gc", CollectGarbage, "Remove the files that no version needs",
                          "--server 127.0.0.1:7450");
  collect
      .add_option("--grace", flags.grace, "Keep those that are younger than this (default: 600)")
      ->type_name("SECONDS")
      ->check(CLI::NonNegativeNumber.description(""));
  AddServerFlag(collect, flags);
}

// A word that kerf does not know is the likely cause of any other complaint, so it comes first.
std::string DescribeMisuse(const CLI::App& app, const CLI::ParseError& error) {
  const bool has_command = !app.get_subcommands().empty();
  const CLI::App& command = has_command ? *app.get_subcommands()[0] : app;
  std::vector<std::string> known;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
  }
  for (const CLI::App* other : command.get_subcommands({})) known.push_back(other->get_name());
  std::string problem = error.what();
  for (const std::string& word : app.remaining(/*recurse=*/true)) {
    const bool is_flag = word.starts_with('-');
    if (word == "--" || (has_command && !is_flag)) continue;
    const std::string name = word.substr(0, word.find('='));
    problem = std::ranges::count(known, name) > 0
                  ? Quote(name) + " must come after the command"
                  : absl::StrCat("unknown ", is_flag ? "flag " : "command ", Quote(name),
                                 DidYouMean(name, known));
    break;
  }
  return problem;
}

std::string HelpCommand(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return absl::StrCat("kerf ", chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help");
}

// As a JSON text sequence (RFC 7464), whose separator sets it apart from all else on stderr.
void PrintAsJson(const absl::Status& error) {
  const nlohmann::json record = {{"code", error.raw_code()},
                                 {"message", Printable(error.message())}};
  std::cerr << '\x1e' + record.dump() + '\n';
}

absl::Status RunWithoutThrowing(Command command, const Flags& flags) {
  try {
    return command(flags);
  } catch (const std::invalid_argument& error) {
    return absl::InvalidArgumentError(error.what());
  } catch (const std::exception& error) {
    return absl::UnknownError(error.what());
  }
}

int Main(int argc, char** argv) {
  KeepOpenSslAtExit();
  WatchForInterrupts();
  Flags flags;
  Command command = nullptr;
  CLI::App app("Compiles a net once, so that all the processes that serve it share the result.",
               "kerf");
  app.set_version_flag("--version", "kerf " KERF_VERSION);
  app.require_subcommand(1);
  app.get_formatter()->column_width(34);
  app.get_formatter()->enable_footer_formatting(false);
  // For programs that act on an error's cause, such as the Python package.
  const CLI::Option* json_errors = app.add_flag("--json-errors")->group("");
  bool show_code = false;
  app.add_flag("--show-code", show_code)->group("");
  AddCommands(app, flags, command);
  app.footer(
      "Example:\n  kerf link model.onnx -o linked/model.onnx\n\n'kerf COMMAND --help' lists a "
      "command's flags.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const std::string problem = DescribeMisuse(app, error);
    if (argc == 1) {
      std::cerr << app.help();
    } else if (json_errors->count() > 0) {
      PrintAsJson(absl::InvalidArgumentError(problem));
    } else {
      std::cerr << "kerf: " << Printable(problem) << "\nSee '" << HelpCommand(app) << "'.\n";
    }
    return kWrongUsage;
  }
  // gRPC and protobuf would log each failure that we then report ourselves.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverity::kFatal);
  absl::Status status = RunWithoutThrowing(command, flags);
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
  if (status.ok()) return 0;
  if (json_errors->count() > 0) {
    PrintAsJson(status);
  } else {
    std::cerr << "kerf: " << (show_code ? absl::StrCat(status.raw_code(), ": ") : "")
              << Printable(status.message()) << '\n';
  }
  return kFailure;
}

}  // namespace
}  // namespace kerf::cli

// NOLINTNEXTLINE(bugprone-exception-escape): only a lack of memory can get here.
int main(int argc, char** argv) { return kerf::cli::Main(argc, argv); }
