#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/errors.h"
#include "base/file.h"
#include "examples/graph_runner/commands.h"
#include "examples/graph_runner/output_paths.h"
#include "examples/graph_runner/plan/page.h"
#include "examples/graph_runner/prepare.h"
#include "examples/graph_runner/ranks.h"

namespace greenroom::runner {
namespace {

// Only a run finds the shapes of a dynamic session's later stages.
Result<Prepared> CompileAllStages(const Options& options) {
  GR_ASSIGN(const Engine engine, Engine::Create(options.engine));
  GR_ASSIGN(Prepared prepared, Prepare(engine, options));
  Session& session = prepared.session;
  // A step would change the variables of an executable.
  if (session.is_dynamic() && (!prepared.model || session.variables().empty())) {
    const auto inputs = InputsInOrder(session, prepared.given, options.random_inputs);
    if (inputs.ok()) GR_TRY(session.RunValues(*inputs).status());
  }
  return prepared;
}

Status CompileCommand(const Options& options) {
  GR_TRY(CheckWritable(options.executable_file));
  GR_ASSIGN(Prepared prepared, CompileAllStages(options));
  if (!prepared.model) return InvalidArgument("--output needs a file's name");
  return SaveExecutable(options.executable_file, *prepared.model, prepared.session);
}

Status InspectCommand(const Options& options) {
  GR_TRY(CheckWritable(options.dot_file));
  GR_TRY(CheckWritable(options.html_file));
  GR_ASSIGN(const Prepared prepared, CompileAllStages(options));
  if (!options.dot_file.empty())
    GR_TRY(WriteFile(options.dot_file, prepared.session.DescribeAsDot()));
  if (!options.html_file.empty()) {
    GR_ASSIGN(const std::vector<PlanPicture> arenas, ArenasOf(prepared.session, options));
    GR_TRY(WriteFile(options.html_file, PlanPage(arenas)));
  }
  Print(prepared.session.Describe());
  return {};
}

Status DevicesCommand() {
  GR_ASSIGN(const Engine engine, Engine::Create());
  for (const auto& [name, description] : engine.Devices())
    Print(Format("{}  {}\n", name, description));
  return {};
}

Status OpsCommand() {
  Print(Join(SupportedOps(), "\n") + "\n");
  return {};
}

Status Main(int argc, const char* const* argv) {
  // `bazel run` starts us elsewhere, and relative paths should mean what they did in the shell.
  const char* const folder =
      std::getenv("BUILD_WORKING_DIRECTORY");  // NOLINT(concurrency-mt-unsafe)
  if (folder != nullptr && chdir(folder) != 0) return Failed("cannot enter {}", Quoted(folder));

  GR_ASSIGN(const std::optional<Options> options, ParseCommandLine(argc, argv));
  if (!options) return {};
  GR_TRY(CheckNoInputIsOverwritten(*options));
  if (options->command == "check") return CheckCommand(*options);
  if (options->command == "compile") return CompileCommand(*options);
  if (options->command == "inspect") return InspectCommand(WithPlannedRanks(*options));
  if (options->command == "plan") return PlanCommand(*options);
  if (options->command == "replay") return ReplayCommand(*options);
  if (options->command == "sweep") return SweepCommand(*options);
  if (options->command == "devices") return DevicesCommand();
  if (options->command == "ops") return OpsCommand();
  if (options->compile.data_parallel) return RunAmongRanks(*options);
  if (options->command == "train") return TrainCommand(*options);
  return RunCommand(*options);
}

int ExitStatus(StatusCode code) {
  switch (code) {
    case StatusCode::kOk:
      return 0;
    case StatusCode::kInvalidArgument:
    case StatusCode::kUnsupported:
    case StatusCode::kUnavailable:
      return 2;
    case StatusCode::kOutOfMemory:
      return 3;
    default:
      return 1;
  }
}

}  // namespace

void Print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

void Remark(std::string_view line) {
  std::fflush(stdout);
  std::fputs(Format("greenroom: {}\n", line).c_str(), stderr);
}

}  // namespace greenroom::runner

int main(int argc, char** argv) {
  namespace gr = greenroom;
  // Standard output may be a file too. Past `ulimit -f`, writing to it then fails with a message.
  std::signal(SIGXFSZ, SIG_IGN);
  gr::Status status = gr::CatchExceptions([&] { return gr::runner::Main(argc, argv); });
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    status.Update(gr::Failed("cannot write to standard output"));
  if (!status.ok()) gr::runner::Remark(status.message());
  return gr::runner::ExitStatus(status.code());
}
