// What compilation did, for people.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/passes/data_parallel.h"
#include "memory/plan/plan_picture.h"
#include "program/program.h"
#include "scheduler/memory/plan_memory.h"

namespace greenroom {

struct CompileReport {
  struct Stage {
    std::string name;
    double milliseconds = 0;
    std::string outcome;
  };

  std::vector<Stage> stages;
  IdVector<DeviceId, DeviceMemory> memory;
  std::vector<PlanPicture> arenas;
  double slowdown = 1;
  std::vector<std::string> host_fallbacks;  // The ops that the chosen device left to the host.

  // If it is data-parallel: the ranks, and the whole shapes of the variables that they split.
  std::shared_ptr<Communicator> replicas;
  std::map<std::string, Dims> sharded;
  KeepingRule keeping;
};

// The ports, stages, actors with their kernels, and memory.
std::string DescribeAsText(const Program& program, const CompileReport& report);

// The kernels and their dependencies for Graphviz, grouped by actor.
std::string DescribeAsDot(const Program& program);

}  // namespace greenroom
