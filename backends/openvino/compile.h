#pragma once

#include <openvino/runtime/compiled_model.hpp>
#include <span>
#include <string>
#include <string_view>

#include "backends/openvino/checks.h"

// All of these throw a provider::Failure.
namespace kerf::openvino {

// "2026.5.1"
std::string Version();
bool HasBFloat16();

// Throws unless OpenVINO's CPU plugin takes every node of a model that WriteOnnx made.
void CheckConverts(std::string_view model);

// The model with no shapes but its inputs' ranks and fixed sizes.
std::string WithoutClaims(std::string_view model);

struct Compiled {
  ov::CompiledModel model;
  InnerChecks checks;
};

// In float32, unless some of the model's weights ask for bf16. The result reads `weights` in place.
Compiled Compile(std::string_view model, std::span<const TensorView> weights);

ov::element::Type ElementTypeOf(DType dtype);

}  // namespace kerf::openvino
