#include "xgrammar.hpp"

#include <array>
#include <ctime>
#include <exception>
#include <memory>
#include <mutex>
#include <utility>

#include "ntx/core/printable.hpp"
#include "ntx/text/tokenizer_core.hpp"

namespace {

thread_local std::string first_warning;

/// Runs a part of xgrammar that reads what a user wrote.
template <class Work>
auto refusing(const Work& work) try {
  first_warning.clear();
  auto result = work();
  if (!first_warning.empty()) throw ntx::Error{first_warning};
  return result;
} catch (const std::bad_alloc&) {
  throw;
} catch (const std::exception& error) {
  throw ntx::UsageError{"cannot be enforced: " +
                        ntx::util::escape_controls(std::string_view{error.what()}.substr(0, 300))};
}

xgrammar::GrammarCompiler compiler_for(const std::vector<std::string>& spellings, std::span<const ntx::Token> ends,
                                       std::uint64_t cache_bytes) {
  const xgrammar::TokenizerInfo vocabulary{spellings, xgrammar::VocabType::RAW, std::nullopt,
                                           std::vector<std::int32_t>{ends.begin(), ends.end()}};
  // Masks are computed when a text first needs them: most of an agent's tools are never called.
  return {vocabulary, 1, true, static_cast<std::int64_t>(cache_bytes), true};
}

std::vector<std::string> spellings_of(const ntx::Tokenizer& tokenizer) {
  std::vector<std::string> spellings(tokenizer.size());
  for (std::size_t token = 0; token < spellings.size(); ++token)
    spellings[token] = tokenizer.spelling(static_cast<ntx::Token>(token));
  return spellings;
}

std::vector<std::string> single_bytes() {
  std::vector<std::string> bytes(256);
  for (std::size_t byte = 0; byte < bytes.size(); ++byte) bytes[byte] = static_cast<char>(byte);
  return bytes;
}

xgrammar::GrammarMatcher byte_matcher(const std::string& rules) {
  static xgrammar::GrammarCompiler compiler = compiler_for(single_bytes(), {}, ntx::mib(2));
  return {refusing([&] { return compiler.CompileGrammar(rules); })};
}

double thread_seconds() {
  timespec time{};
  if (::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time) != 0) throw ntx::Error{"cannot read the thread's clock"};
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

// It is built to call these two in place of printing.
namespace xgrammar {

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw ntx::Error{message};
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/, const std::string& message) {
  if (first_warning.empty()) first_warning = message;
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace xgrammar

namespace ntx::detail {

GrammarCompiler& GrammarCompiler::of(const Tokenizer& tokenizer) {
  const TokenizerCore& core = *tokenizer.core_;
  const std::scoped_lock lock{core.grammar_mutex};
  if (!core.grammar_compiler) core.grammar_compiler = std::make_shared<GrammarCompiler>(tokenizer);
  return *core.grammar_compiler;
}

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer)
    : compiler_{compiler_for(spellings_of(tokenizer), tokenizer.end_tokens(), mib(32))},
      text_tokens_((tokenizer.size() + 31) / 32) {
  for (Token token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
    const std::string_view piece = tokenizer.piece(token);
    grammar::set_bit(text_tokens_, token, !piece.empty() && piece == tokenizer.spelling(token));
    if (!piece.empty() && piece.find_first_not_of('\n') == std::string_view::npos) line_feeds_.push_back(token);
    if (!piece.empty() && (static_cast<unsigned char>(piece[0]) & 0xE0U) == 0xA0) surrogate_tails_.push_back(token);
  }
  for (const ReasoningMarker& marker : tokenizer.reasoning_markers())
    grammar::set_bit(text_tokens_, marker.token, false);
}

xgrammar::CompiledGrammar GrammarCompiler::compile(const std::string& rules) try {
  // xgrammar keeps none whose masks come on demand, since those grow.
  const std::optional<xgrammar::CompiledGrammar> known = latest_.find(rules);
  if (known && known->MemorySizeBytes() <= mib(8)) return *known;
  return latest_.keep(rules, refusing([&] { return compiler_.CompileGrammar(rules); }));
} catch (const UsageError& error) {
  throw UsageError{concat("the grammar ", error.what())};
}

void grammar::check_rules(const std::string& rules) {
  xgrammar::GrammarMatcher matcher = byte_matcher(rules);
  std::array<std::uint32_t, 256 / 32> first{};
  fill_mask(matcher, first);
  if (first == decltype(first){} && !matcher.IsCompleted()) throw UsageError{"allows no text"};
}

std::string grammar::rules_of_range(const std::string& schema) {
  std::string rules = refusing([&] { return xgrammar::Grammar::FromJSONSchema(schema).ToString(); });
  if (byte_matcher(rules).IsCompleted()) throw UsageError{"has a range without a number of up to six decimals"};
  return rules;
}

void grammar::fill_mask(xgrammar::GrammarMatcher& matcher, std::span<std::uint32_t> mask) {
  auto words = static_cast<std::int64_t>(mask.size());
  DLTensor tensor{
      .data = mask.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words};
  // All requests wait for it, and in an ambiguous grammar each mask costs more than the last.
  const double start = thread_seconds();
  matcher.FillNextTokenBitmask(&tensor);
  if (thread_seconds() - start > 2) throw UsageError{"the grammar is too ambiguous: one token's mask took over 2 s"};
}

}  // namespace ntx::detail
