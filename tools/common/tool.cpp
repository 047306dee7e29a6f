#include "common/tool.hpp"

#include <cerrno>
#include <charconv>
#include <iostream>
#include <limits>
#include <new>

#include "ntx/config.hpp"
#include "ntx/core/error.hpp"

namespace ntx::tool {

int run(CLI::App& app, int argc, char** argv, const std::function<void()>& body) {
  const auto fail = [&](const std::string& message, int status) {
    std::cerr << app.get_name() << ": " << message << '\n';
    return status;
  };
  try {
    app.set_version_flag("--version", std::string{version});
    app.parse(argc, argv);
    body();
    if (!std::cout.flush()) return fail("cannot write the output: " + detail::errno_text(errno), 1);
    return 0;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return fail(detail::concat(error.what(), " (see --help)"), 2);
  } catch (const UsageError& error) {
    return fail(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", 1);
  } catch (const std::exception& error) {
    return fail(error.what(), 1);
  }
}

CLI::Validator at_least(int least) {
  const auto check = [least](std::string& text) {
    int value = 0;
    const auto [rest, status] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (status != std::errc{} || *rest != '\0' || value < least) {
      return detail::concat("'", text, "' is not a whole number from ", least, " to ", std::numeric_limits<int>::max());
    }
    text = std::to_string(value);
    return std::string{};
  };
  return {check, ""};
}

void print_json(const Json& value) { std::cout << value.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n'; }

}  // namespace ntx::tool
