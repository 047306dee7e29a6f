// A text, cut into the pieces that choose layers and those that judge the choice.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "ntx/text/tokenizer.hpp"

namespace ntx::detail {

using Piece = std::vector<Token>;

/// Pieces of up to 4,096 tokens in all, from all over the text. Every fourth is held out.
struct Pieces {
  static constexpr std::size_t longest = 256;
  static constexpr std::size_t shortest = 32;

  /// They are at most `length` long, with the BOS that the model may need.
  Pieces(std::string_view text, const Tokenizer& tokenizer, std::size_t length) {
    const std::vector<Token> tokens = tokenizer.encode(text, {.add_bos = false, .parse_special = false});
    if (tokens.size() < 4 * shortest) {
      throw Error{concat("the calibration text has ", tokens.size(), " tokens; it needs ", 4 * shortest,
                         ", and a few thousand are better")};
    }
    length = std::min(length, tokens.size() / 4);
    const std::size_t count = std::min(tokens.size() / length, 16 * longest / length);
    for (std::size_t index = 0; index < count; ++index) {
      const auto start = tokens.begin() + static_cast<std::ptrdiff_t>(tokens.size() / count * index);
      Piece& piece =
          (index % 4 == 3 ? held_out : fitted).emplace_back(start, start + static_cast<std::ptrdiff_t>(length));
      if (tokenizer.adds_bos()) piece.front() = tokenizer.bos().value_or(piece.front());
    }
  }

  /// A piece's first tokens have too little before them to be typical.
  static std::size_t lead_in(const Piece& piece) { return std::max<std::size_t>(piece.size() / 16, 1); }

  std::vector<Piece> fitted;
  std::vector<Piece> held_out;
};

}  // namespace ntx::detail
