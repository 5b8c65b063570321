#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace kerf::cli {

// The command line, parsed but not yet interpreted.
struct Flags {
  std::string server;
  std::filesystem::path config;
  bool json = false;
  std::optional<int64_t> grace;

  // For every command that takes a net.
  std::filesystem::path net;
  std::filesystem::path spec;
  std::filesystem::path weights;
  std::vector<std::string> inputs;
  std::optional<int64_t> max_batch;
  std::optional<int64_t> max_seq;
  std::vector<std::string> dims;
  std::vector<std::string> pad;
  bool freeze_initializers = false;
  std::string model_id;
  std::string backend;
  std::vector<std::string> block;
  std::vector<std::string> block_ops;
  int64_t min_ops = 1;
  std::string weights_version;
  std::string affinity;
  std::string offload = "all";
  bool offload_lookups = false;
  std::filesystem::path debug;
  std::filesystem::path recipe;

  std::filesystem::path out;
  std::filesystem::path out_weights;
  std::filesystem::path report;
  std::string adjust_batch = "backend";
  bool stage = false;
  bool keep_edge_ops = false;
  bool netdef_payloads = false;

  std::string model;
  bool portable = false;
  bool kernels = false;
  bool copy = false;
  std::filesystem::path folder;

  std::filesystem::path html;
  double require_offload = 0;

  bool link = false;
  std::string caffe2_python;
  std::string ort_python;
  std::vector<std::string> feeds;
  uint64_t seed = 0;
  std::optional<double> tolerance;

  std::filesystem::path samples;
  std::optional<double> min_cosine;
  std::string objective = "latency";
  double budget = 300;
};

}  // namespace kerf::cli
