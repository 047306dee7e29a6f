// Turns exceptions into statuses, and keeps each thread's last message.
#pragma once

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <new>
#include <string>
#include <string_view>

#include "ntx/core/error.hpp"
#include "ntx/decode/prompt.hpp"
#include "ntx/ntx.h"
#include "ntx/text/utf8.hpp"

namespace ntx::detail::c_api {

/// A failure that has no kind of its own in C++. It is not an Error, which the engine might handle on the way.
struct Failure : std::runtime_error {
  Failure(ntx_status its_status, const std::string& message) : std::runtime_error{message}, status{its_status} {}

  ntx_status status;
};

/// Not a string: reporting must work without memory, and while the thread exits.
inline thread_local std::array<char, 4096> last_error{};

inline ntx_status fail(ntx_status status, std::string_view message) noexcept {
  if (message.size() >= last_error.size()) {
    // The cause comes after the name of what failed, so the end is the part to keep.
    message.remove_prefix(message.size() - last_error.size() + 1);
    while (!message.empty() && !first_character(message).whole()) message.remove_prefix(1);
  }
  *std::ranges::copy(message, last_error.begin()).out = '\0';
  return status;
}

template <class Body>
ntx_status status_of(const Body& body) {
  try {
    body();
    return NTX_OK;
  } catch (const Failure& failure) {
    return fail(failure.status, failure.what());
  } catch (const UsageError& error) {
    return fail(NTX_ERROR_USAGE, error.what());
  } catch (const FormatError& error) {
    return fail(NTX_ERROR_FORMAT, error.what());
  } catch (const IoError& error) {
    return fail(NTX_ERROR_IO, error.what());
  } catch (const DeviceError& error) {
    return fail(NTX_ERROR_DEVICE, error.what());
  } catch (const BudgetError& error) {
    return fail(NTX_ERROR_BUDGET, error.what());
  } catch (const LongPrompt& error) {
    return fail(NTX_ERROR_CONTEXT, error.what());
  } catch (const std::bad_alloc&) {
    return fail(NTX_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return fail(NTX_ERROR_OTHER, error.what());
  } catch (const abi::__forced_unwind&) {
    throw;  // A callback called pthread_exit, as Python's do at shutdown. Stopping that would abort the process.
  } catch (...) {
    return fail(NTX_ERROR_OTHER, "a callback threw an exception");
  }
}

}  // namespace ntx::detail::c_api
