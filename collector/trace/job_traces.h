// Finds the traces that the other hosts of a job left in a shared folder of runs.
//
// Each host writes a run folder of its own, and the hosts share no unique id. They do share a job id, made
// from the launcher's variables, but every job that uses the same rendezvous address may have that id too.
// The hazard is a report that quietly joins hosts from different runs. The runs are chosen like this:
//
// The candidates are the runs with the same job id and world size, grouped into one series for each host and
// set of ranks. If all series are equally long, and their ranks do not overlap, the nth run of one host goes
// with the nth of every other, whatever their clocks say. Otherwise the runs that began nearest in time are
// taken, within an hour, and no rank is taken twice.
#pragma once

#include <filesystem>
#include <vector>

namespace stallwatch {

// Returns `trace` and the traces of its job's other hosts, in the order of their ranks. A trace that cannot
// be read, and that may be one of the job's, comes last. The caller then gets its error on opening it, and
// not a report that lacks a host or has one from another run.
std::vector<std::filesystem::path> FindJobTraces(const std::filesystem::path& trace);

}  // namespace stallwatch
