#include <array>
#include <random>

#include "support/byte_vocabularies.hpp"
#include "support/support.hpp"

using namespace ntx;

TEST_CASE("random texts come back from their tokens, with every kind of tokenizer") {
  constexpr std::array pieces{" ",      "  ",     "\n",  "\r\n", "\t",   "a",     "b",          "e",      "the",
                              "A",      "0",      "101", "'s",   "'LL",  "é",     "e\u0301",    "歪",     "🦙",
                              "\u00a0", "\u2581", "?!",  "<s>",  "</s>", "<|im_", "<|im_end|>", "<think>"};
  std::mt19937 random{1};
  for (const Tokenizer& tokenizer : test::byte_tokenizers()) {
    for (int round = 0; round < 1000; ++round) {
      std::string text;
      for (auto left = random() % 30; left > 0; --left) {
        random() % 8 == 0 ? text += static_cast<char>(random()) : text += pieces.at(random() % pieces.size());
      }
      INFO(text);
      REQUIRE(test::round_trips(tokenizer, text, round % 2 == 0));
    }
  }
}
