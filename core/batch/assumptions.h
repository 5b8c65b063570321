#pragma once

#include <span>
#include <vector>

#include "core/batch/trace.h"

namespace kerf::batch {

// What the proof takes a graph's inputs for. A request is joined only if it has such shapes, so a
// wrong guess here costs batching and no answer.
//
// Each size is a constant or a multiple of one symbol, plus a constant. An input has the rows on
// the axis of the batch, or else on its first if that is a list's. Any other input is uniform.

// `graph` has its types. Exporters name the batch differently in each input, or not at all, so all
// such sizes that are no lookup's list are taken to be one.
std::vector<Port> AssumeOfOnnx(const Graph& graph, std::span<const fuse::Match> lookups);
std::vector<Port> AssumeOfCaffe2(const Graph& graph, std::span<const ValueId> inputs);

// The symbol of a size of that form. Null for a constant, or for any other size.
const Symbol* SymbolOf(const Dim& size);

}  // namespace kerf::batch
