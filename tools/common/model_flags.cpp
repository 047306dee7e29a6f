#include "common/model_flags.hpp"

namespace ntx::tool {

void add_model_flags(CLI::App& app, std::string& model, const std::string& help) {
  app.add_option("-m,--model", model, help)->required()->type_name("FILE");
}

}  // namespace ntx::tool
