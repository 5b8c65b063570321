#include "artifact/id.h"

#include <charconv>

namespace kerf {
namespace {

std::string CpuFeatures() {
  std::string features;
#define KERF_NOTE(feature) features += __builtin_cpu_supports(feature) ? feature " " : ""
  KERF_NOTE("sse4.2");
  KERF_NOTE("avx");
  KERF_NOTE("avx2");
  KERF_NOTE("fma");
  KERF_NOTE("f16c");
  KERF_NOTE("avxvnni");
  KERF_NOTE("avxvnniint8");
  KERF_NOTE("avx512f");
  KERF_NOTE("avx512bw");
  KERF_NOTE("avx512dq");
  KERF_NOTE("avx512vl");
  KERF_NOTE("avx512vnni");
  KERF_NOTE("avx512bf16");
  KERF_NOTE("avx512fp16");
  KERF_NOTE("amx-int8");
#undef KERF_NOTE
  return features;
}

}  // namespace

const std::string& CpuId() {
  static const std::string kId = Digest::Of(CpuFeatures()).Short();
  return kId;
}

ArtifactId ArtifactId::Of(const Digest& fingerprint, int compiler_version) {
  const std::string version = compiler_version == 1 ? "" : "-v" + std::to_string(compiler_version);
  return {fingerprint.hex() + version + "-" + CpuId()};
}

ArtifactId ArtifactId::OfLinked(const Digest& source, LinkOptions options) {
  return {source.hex() + "-v" + std::to_string(kCompilerVersion) + "-linked-" +
          (options.kernels ? "kernels-" : "") + (options.portable ? "portable" : CpuId())};
}

int ArtifactId::compiler_version() const {
  int version = 1;
  if (const size_t at = name.find("-v"); at != std::string::npos)
    std::from_chars(name.data() + at + 2, name.data() + name.size(), version);
  return version;
}

}  // namespace kerf
