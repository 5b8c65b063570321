#pragma once

#include <string>
#include <vector>

#include "kerf/v1/compiler.pb.h"

// What the terminal and the page both say of a report with an explanation. Names are not escaped.
namespace kerf::cli {

// The totals, the op type that is most worth supporting, and the ways to run the net.
std::vector<std::string> Headlines(const v1::Report& report);

// "12 ops, 40.1% of the work, 1.0 KiB of weights, ..."
std::string FiguresOf(const v1::Report::Partition& partition, const v1::Explanation& explanation);
// Each like "items (weighted sum)".
std::vector<std::string> LookupsOf(const v1::Report::Partition& partition,
                                   const v1::Explanation& explanation);
std::string PaddingOf(const v1::Report::Partition& partition);
std::string BatchingOf(const v1::Report::Partition& partition);

// "FC 'mix' (op 7)". An op without a name of its own goes by its first result.
std::string NameOf(const v1::Explanation::Op& op, const v1::Explanation& explanation);

struct HostGroup {
  std::string reason;
  std::vector<const v1::Explanation::Op*> ops;
};
// The largest first. Reasons that differ only in naming each op's own tensors count as one.
std::vector<HostGroup> GroupHostOps(const v1::Explanation& explanation);

// Rounded down, so that 100% means all.
std::string Percent(double part, double whole);

}  // namespace kerf::cli
