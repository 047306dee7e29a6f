// ntx-fetch: brings a model from Hugging Face into the cache, and prints its path. The other tools run it for -hf.
#include "hub/fetch.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>

#include "common/tool.hpp"

namespace ntx_fetch {
namespace {

/// From then on the reader may leave: it may want no more than the first line.
std::atomic<bool> has_answer = false;

/// Ends the process once stdout is a pipe that nobody reads, which is how a tool's death shows, even by SIGKILL.
/// Unlike PR_SET_PDEATHSIG, this lets a download that was started with nohup outlive its shell.
void end_with_reader() {
  struct stat output{};
  if (::fstat(STDOUT_FILENO, &output) != 0 || !S_ISFIFO(output.st_mode)) return;
  std::thread{[] {
    pollfd pipe{.fd = STDOUT_FILENO};
    while (::poll(&pipe, 1, -1) < 0) {
      if (errno != EINTR) return;
    }
    if (!has_answer) std::_Exit(1);
  }}.detach();
}

}  // namespace

int main(int argc, char** argv) {
  using namespace ntx;
  CLI::App app{"Downloads a model from Hugging Face, unless the cache has it, and prints its path.", "ntx-fetch"};
  std::string name;
  bool json = false;
  bool force = false;
  bool headers = false;
  app.add_option("model", name, "The repository, and which of its files")->type_name("OWNER/REPO[:QUANT]")->required();
  app.add_flag("--json", json, "Print the path as JSON");
  app.add_flag("--force", force, "Download a model that ntx cannot run");
  app.add_flag("--headers", headers, "For ntx-plan: download only the models' headers, and list them as JSON");

  return tool::run(app, argc, argv, [&] {
    end_with_reader();
    if (headers) return tool::print_json(nlohmann::json(tool::hub::survey(name)));
    using tool::hub::Unsupported;
    const std::string path = tool::hub::fetch(name, force ? Unsupported::downloaded : Unsupported::refused).string();
    has_answer = true;
    if (json) return tool::print_json({{"path", path}});
    std::cout << path << '\n';
  });
}

}  // namespace ntx_fetch
