// Regular expressions, through PCRE2.
#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>

#include "ntx/core/error.hpp"

namespace ntx::detail {

/// A compiled pattern over UTF-8. Threads may share it, each with a Scratch of its own.
class Pattern {
  struct Free {
    void operator()(pcre2_code_8* code) const { pcre2_code_free_8(code); }
    void operator()(pcre2_match_data_8* data) const { pcre2_match_data_free_8(data); }
    void operator()(pcre2_match_context_8* context) const { pcre2_match_context_free_8(context); }
  };

 public:
  class Scratch {
   public:
    Scratch() {
      if (!data_ || !context_) throw std::bad_alloc{};
      // The default limit guards against runaway backtracking, but one long run of spaces reaches it too.
      pcre2_set_match_limit_8(context_.get(), std::numeric_limits<std::uint32_t>::max());
    }

   private:
    friend Pattern;
    std::unique_ptr<pcre2_match_data_8, Free> data_{pcre2_match_data_create_8(1, nullptr)};
    std::unique_ptr<pcre2_match_context_8, Free> context_{pcre2_match_context_create_8(nullptr)};
  };

  struct Match {
    std::size_t begin;
    std::size_t end;
  };

  explicit Pattern(std::string_view source) {
    int status = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile_8(units(source), source.size(), PCRE2_UTF, &status, &offset, nullptr));
    if (!code_) throw failure(status);
    // Where PCRE2 has no JIT, or may not map executable memory, it interprets the pattern instead.
    static_cast<void>(pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE));
  }

  /// The first match. `text` must be valid UTF-8: having PCRE2 check it at each match would take quadratic time.
  std::optional<Match> find(std::string_view text, Scratch& scratch) const {
    const int status = pcre2_match_8(code_.get(), units(text), text.size(), 0, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY,
                                     scratch.data_.get(), scratch.context_.get());
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) throw failure(status);
    const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer_8(scratch.data_.get());
    return Match{bounds[0], bounds[1]};
  }

 private:
  static PCRE2_SPTR8 units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR8>(text.data()); }

  static Error failure(int status) {
    std::array<PCRE2_UCHAR8, 256> message{};
    const int length = pcre2_get_error_message_8(status, message.data(), message.size());
    return Error{concat("cannot split the text: PCRE2 error ", status, ": ",
                        std::string(message.data(), message.data() + (length > 0 ? length : 0)))};
  }

  std::unique_ptr<pcre2_code_8, Free> code_;
};

}  // namespace ntx::detail
