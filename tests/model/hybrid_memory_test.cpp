#include "ntx/memory/hybrid_memory.hpp"

#include <numeric>
#include <random>
#include <set>

#include "support/support.hpp"

using namespace ntx;
using namespace ntx::detail;

namespace {

using Text = std::vector<Token>;

constexpr Token message_start = 0;

/// Stands in for a model. A state is the text that it has read, and a window's entry the text that ends there.
class Layers {
 public:
  Layers(const StateKinds& kinds, const Capacity& capacity)
      : memory{kinds, capacity, [](Token token) { return token == message_start; }},
        kinds_{kinds},
        batch_{capacity.batch},
        slots_(capacity.slots_and_logs()),
        first_log_{capacity.slots},
        entries_(capacity.window_cells) {}

  /// Returns the text of each row, as the layers have it. A pass that `fails` spoils all that it writes.
  std::vector<Text> forward(std::span<const Row> rows, Branches branches = Branches::dropped, bool mixes = true,
                            int fails = -1) {
    memory.admit(rows, branches);
    std::vector<Text> texts;
    for (auto pass = memory.next_pass(mixes); !pass.empty(); pass = memory.next_pass(mixes)) {
      REQUIRE(pass.size() <= batch_);
      const bool spoils = fails-- == 0;
      std::vector<Text> seen(pass.size());
      for (std::size_t row = 0; row < pass.size(); ++row) {
        const RowView& view = memory.views()[row];
        for (std::uint32_t at = 0; at < view.visible(); ++at)
          seen[row].push_back(memory.cells()[memory.cell_list()[view.entry(at)]].token);
        if (pass[row].wants_logits) texts.push_back(seen[row]);
      }
      if (kinds_.recurrent) recur(seen, spoils);
      if (kinds_.window > 0) slide(seen, spoils);
      if (!spoils) continue;
      memory.abandon_pass();
      memory.retract();
      return {};
    }
    return texts;
  }

  void feed(const Text& text, SequenceId sequence = 0) {
    for (std::size_t done = 0; done < text.size();) {
      std::vector<Row> rows;
      for (std::uint32_t at = memory.length(sequence); done < text.size() && rows.size() < batch_; ++done)
        rows.push_back({text[done], at++, sequence, Row::no_parent, done + 1 == text.size()});
      forward(rows);
    }
  }

  HybridMemory memory;

 private:
  Text restore(const SavedState& from) const {
    if (from.slot == no_slot) return {};
    REQUIRE(from.base < first_log_);
    Text state = slots_.at(from.base);
    for (std::uint32_t step = 0; from.has_log(step); ++step)
      state.push_back(slots_.at(first_log_ + from.log(step)).back());
    REQUIRE(state == slots_.at(from.slot));
    return state;
  }

  bool reads(const SavedState& from, std::uint32_t slot) const {
    for (std::uint32_t step = 0; from.has_log(step); ++step) {
      if (first_log_ + from.log(step) == slot) return true;
    }
    return from.base == slot;
  }

  void recur(const std::vector<Text>& seen, bool spoils) {
    const auto& [runs, pieces, steps] = memory.schedule();
    REQUIRE(steps.size() <= Recurrence::most_steps(batch_));
    std::vector<int> results(seen.size());
    for (const StateRun& run : runs) {
      Text state = restore(run.from);
      REQUIRE(state.size() == run.position);
      for (const StatePiece& piece : std::span{pieces}.subspan(run.first_piece, run.pieces)) {
        for (std::uint32_t step = piece.first_step; step < piece.first_step + piece.steps; ++step) {
          state.push_back(seen[steps[step].row].back());
          REQUIRE(state == seen[steps[step].row]);
          results[steps[step].row] += step >= run.first_new_step ? 1 : 0;
        }
        if (piece.save == no_slot) continue;
        const bool own = piece.save == run.from.base && &piece == &pieces[run.first_piece + run.pieces - 1];
        const auto is_reader = [&](const StateRun& other) { return reads(other.from, piece.save); };
        REQUIRE(std::ranges::count_if(runs, is_reader) == (own ? 1 : 0));
        if (piece.save >= first_log_) REQUIRE(memory.schedule().on_device({}, {}, {}).is_brief);
        REQUIRE(std::ranges::count(pieces, piece.save, &StatePiece::save) == 1);
        slots_.at(piece.save) = spoils ? Text{-1} : state;
      }
    }
    REQUIRE(std::ranges::count(results, 1) == std::ssize(results));
  }

  void slide(const std::vector<Text>& seen, bool spoils) {
    const std::span views = memory.window_views();
    const std::vector before = entries_;
    for (std::size_t row = 0; row < seen.size(); ++row) entries_.at(views[row].cell) = seen[row];
    for (std::size_t row = 0; row < seen.size(); ++row) {
      const std::size_t visible = views[row].visible();
      REQUIRE(visible == std::min<std::size_t>(seen[row].size(), kinds_.window));
      for (std::uint32_t at = 0; at < visible; ++at) {
        const Text& found = entries_.at(memory.cell_list()[views[row].entry(at)]);
        REQUIRE(std::ranges::equal(found, std::span{seen[row]}.first(seen[row].size() - visible + at + 1)));
      }
    }
    for (std::size_t entry = 0; spoils && entry < entries_.size(); ++entry) {
      if (entries_[entry] != before[entry]) entries_[entry] = {-1};
    }
  }

  StateKinds kinds_;
  std::uint32_t batch_;
  std::vector<Text> slots_;  // And logs, of which only the last token stands for the matrices.
  std::uint32_t first_log_;
  std::vector<Text> entries_;
};

Capacity room(const StateKinds& kinds, std::uint32_t slots, std::uint32_t batch, std::uint32_t logs = 0) {
  constexpr std::uint32_t context = 2000;
  return {.context = context,
          .batch = batch,
          .slots = slots,
          .window_cells = kinds.window > 0 ? std::min(slots * kinds.window + batch, context) : 0,
          .logs = kinds.recurrent ? logs : 0};
}

Text message(std::size_t length, Token first = 1) {
  Text text(length);
  std::iota(text.begin(), text.end(), first);
  text.front() = message_start;
  return text;
}

/// Adds a pass of random trees. Each row's text goes to `paths`.
void add_rows(std::mt19937& random, std::size_t count, std::span<Text> texts, std::vector<Row>& rows,
              std::vector<Text>& paths) {
  const bool chains = random() % 2 == 0;
  while (count-- > 0) {
    Row row{.token = static_cast<Token>(random() % 12), .sequence = static_cast<SequenceId>(random() % texts.size())};
    if (!rows.empty() && random() % 8 != 0) {
      row.parent = static_cast<std::int32_t>(chains || random() % 2 == 0 ? rows.size() - 1 : random() % rows.size());
      row.sequence = rows[row.parent].sequence;
    }
    Text& text = texts[row.sequence];
    Text path = row.parent == Row::no_parent ? text : paths[row.parent];
    row.position = static_cast<std::uint32_t>(path.size());
    // Its first token tells a branch from the trunk.
    while (path.size() < text.size() && text[path.size()] == row.token) ++row.token;
    if (path == text) text.push_back(row.token);
    path.push_back(row.token);
    rows.push_back(row);
    paths.push_back(path);
  }
}

void try_at_random(const StateKinds& kinds, std::uint32_t slots, std::uint32_t batch, std::uint32_t logs) {
  std::mt19937 random{slots * 100 + batch};
  Layers layers{kinds, room(kinds, slots, batch, logs)};
  HybridMemory& memory = layers.memory;
  std::array<Text, 4> texts;
  for (int round = 0; round < 250; ++round) {
    std::vector<Row> rows;
    std::vector<Text> paths;
    for (std::size_t passes = 1 + random() % 2; passes > 0; --passes) {
      const std::size_t first = rows.size();
      const std::array before = texts;
      add_rows(random, 1 + random() % batch, texts, rows, paths);
      const std::vector seen =
          layers.forward(std::span{rows}.subspan(first), first == 0 ? Branches::dropped : Branches::kept,
                         random() % 4 != 0, random() % 8 == 0 ? static_cast<int>(random() % 2) : -1);
      if (seen.empty()) {
        texts = before;
        rows.clear();
        break;
      }
      REQUIRE(std::ranges::equal(seen, std::span{paths}.subspan(first)));
    }
    if (const std::size_t kept = random() % (2 * batch); kept < rows.size()) {
      memory.keep(kept);
      texts.at(rows[kept].sequence) = paths[kept];
    }
    const SequenceId from = random() % texts.size();
    const SequenceId to = random() % 2 == 0 ? from : random() % texts.size();
    const auto length = static_cast<std::uint32_t>(random() % (texts.at(from).size() + 1));
    if (random() % 3 == 0) {
      memory.share(from, to, length);
      texts.at(to) = Text(texts.at(from).begin(), texts.at(from).begin() + length);
    }
    for (SequenceId sequence = 0; sequence < texts.size(); ++sequence) {
      if (texts.at(sequence).size() < 150) continue;
      memory.truncate(sequence, 30);
      texts.at(sequence).resize(30);
    }
  }
}

constexpr std::array all_kinds{StateKinds{.recurrent = true}, StateKinds{.window = 16}};

}  // namespace

TEST_CASE("states and windows are right through random trees, keeps, cuts, shares and failures, with any room") {
  for (const StateKinds& kinds : {all_kinds[0], all_kinds[1], {.window = 1}, {.window = 5, .recurrent = true}}) {
    for (const std::uint32_t slots : {1, 3, 9}) {
      for (const std::uint32_t batch : {1, 7, 40}) {
        INFO("window ", kinds.window, ", recurrent ", kinds.recurrent, ", ", slots, " slots, batch ", batch);
        try_at_random(kinds, slots, batch, 0);
        if (!kinds.recurrent) continue;
        for (const std::uint32_t logs : {3U, SavedState::most_logs}) try_at_random(kinds, slots, batch, logs);
      }
    }
  }
}

TEST_CASE("a conversation goes back to its last message, and to its system prompt, without a replay") {
  for (const StateKinds& kinds : all_kinds) {
    Layers layers{kinds, room(kinds, 3, 32)};
    layers.feed(message(40));
    for (int turn = 0; turn < 10; ++turn) {
      layers.feed(message(50));
      const std::uint32_t answer = layers.memory.length(0);
      layers.feed(message(4));
      for (Token token = 1; token < 100; ++token) layers.feed({token});
      REQUIRE(layers.memory.restorable(0, answer + 3) >= answer);
      layers.memory.truncate(0, answer);
      layers.feed(message(20, 7));
    }
    CHECK(layers.memory.restorable(0, 45) >= 40);
    CHECK(layers.memory.replayed_tokens() == 0);
  }
}

TEST_CASE("sequences that share a prefix decode side by side without a replay, with one slot to spare") {
  for (const StateKinds& kinds : all_kinds) {
    Layers layers{kinds, room(kinds, 6, 32)};
    layers.feed(message(70));
    for (SequenceId sequence = 1; sequence < 5; ++sequence) layers.memory.share(0, sequence, 70);
    for (std::uint32_t position = 70; position < 200; ++position) {
      std::array<Row, 5> rows;
      for (SequenceId sequence = 0; sequence < rows.size(); ++sequence)
        rows.at(sequence) = {static_cast<Token>(1 + sequence), position, sequence};
      layers.forward(rows);
    }
    CHECK(layers.memory.replayed_tokens() == 0);
  }
}

TEST_CASE("one checkpoint is enough for a conversation of short turns") {
  for (const StateKinds& kinds : all_kinds) {
    Layers layers{kinds, room(kinds, 2, 64)};
    Text turn = message(20);
    for (int count = 0; count < 6; ++count) {
      const auto answer = static_cast<std::uint32_t>(layers.memory.length(0) + turn.size());
      std::ranges::copy(message(3), std::back_inserter(turn));
      layers.feed(turn);
      for (Token token = 1; token < 150; ++token) layers.feed({token});
      layers.memory.truncate(0, answer);
      turn = message(9);
      std::ranges::copy(message(9), std::back_inserter(turn));
    }
    CHECK(layers.memory.replayed_tokens() == 0);
  }
}

TEST_CASE("sequences that have lost their states get them back once, without dropping each other's") {
  for (const StateKinds& kinds : all_kinds) {
    Layers layers{kinds, room(kinds, 5, 32)};
    // There are more of these than slots.
    for (SequenceId sequence = 0; sequence < 7; ++sequence) {
      for (int count = 0; count < 4; ++count) layers.feed(message(40, static_cast<Token>(1 + sequence)), sequence);
    }
    for (std::uint32_t position = 160; position < 200; ++position) {
      layers.forward(std::array<Row, 4>{{{1, position, 0}, {1, position, 1}, {1, position, 6}, {1, position, 2}}});
      REQUIRE(layers.memory.replayed_tokens() == 3 * 160);
    }
  }
}

TEST_CASE("a running sequence keeps its state while others make checkpoints") {
  for (const StateKinds& kinds : all_kinds) {
    Layers layers{kinds, room(kinds, 4, 32)};
    layers.memory.set_running(std::array<SequenceId, 3>{0, 1, 2});
    for (SequenceId sequence = 0; sequence < 3; ++sequence) {
      for (int count = 0; count < 4; ++count) layers.feed(message(40), sequence);
    }
    for (SequenceId sequence = 0; sequence < 3; ++sequence) CHECK(layers.memory.restorable(sequence, 160) == 160);
  }
}

TEST_CASE("keeping a part of a tree replays no more than the guesses that were kept, and drops no checkpoint") {
  for (const StateKinds& kinds : all_kinds) {
    Layers layers{kinds, room(kinds, kinds.recurrent ? 4 : 2, 32)};
    layers.feed(message(70));
    layers.feed(message(3));
    for (std::uint64_t round = 0; round < 60; ++round) {
      const std::uint32_t at = layers.memory.length(0);
      layers.forward(
          std::array<Row, 5>{{{1, at}, {2, at + 1, 0, 0}, {3, at + 2, 0, 1}, {4, at + 1, 0, 0}, {5, at + 2, 0, 3}}});
      CHECK(layers.memory.replayed_tokens() == (kinds.recurrent ? round : 0));
      layers.memory.keep(round % 2 == 0 ? 1 : 3);
    }
    CHECK(layers.memory.restorable(0, 70) == 70);
  }
}

TEST_CASE("with logs, keeping any part of a brief tree replays nothing, and takes one slot to spare") {
  Layers layers{all_kinds[0], room(all_kinds[0], 3, 32, 8)};
  HybridMemory& memory = layers.memory;
  layers.feed(message(70));
  layers.feed(message(3));
  std::mt19937 random{1};
  for (int round = 0; round < 100; ++round) {
    const std::uint32_t at = memory.length(0);
    layers.forward(
        std::array<Row, 5>{{{1, at}, {2, at + 1, 0, 0}, {3, at + 2, 0, 1}, {4, at + 3, 0, 2}, {5, at + 1, 0, 0}}});
    CHECK(std::ranges::count_if(memory.schedule().pieces, [](const StatePiece& one) { return one.save < 3; }) == 1);
    memory.keep(random() % 5);
    CHECK(memory.kept_lengths(0) == std::vector{70U, at + 1});
    // Plain decoding and a prompt go on from logs too.
    if (round % 4 == 0) layers.feed({6});
    if (round % 10 == 1) layers.feed(Text(10, 7));
  }
  CHECK(memory.replayed_tokens() == 0);
}

TEST_CASE("guesses drop no checkpoint, even if there are more of them than logs") {
  for (const std::int32_t depth : {3, 5, 7, 9}) {
    for (const std::int32_t others : {0, depth}) {
      INFO(depth, " deep, with ", others, " other guesses");
      Layers layers{all_kinds[0], room(all_kinds[0], 5, 32, 8)};
      HybridMemory& memory = layers.memory;
      for (const std::size_t length : {40, 60, 3}) layers.feed(message(length));
      std::mt19937 random{1};
      for (int round = 0; round < 100; ++round) {
        const std::uint32_t at = memory.length(0);
        std::vector<Row> rows{{1, at}};
        for (std::int32_t parent = 0; parent < depth; ++parent) rows.push_back({2, at + parent + 1, 0, parent});
        for (std::int32_t parent = 0; parent < others; ++parent) rows.push_back({3, at + parent + 1, 0, parent});
        layers.forward(rows);
        memory.keep(random() % rows.size());
      }
      CHECK(memory.restorable(0, 40) == 40);
      CHECK(memory.restorable(0, 100) == 100);
    }
  }
}

TEST_CASE("rounds of guesses keep to a few slots, and leave the state before a prompt's last token") {
  for (const std::int32_t depth : {3, 12}) {
    CAPTURE(depth);
    Layers layers{all_kinds[0], room(all_kinds[0], 7, 32, 8)};
    HybridMemory& memory = layers.memory;
    layers.feed(message(20));
    std::mt19937 random{1};
    std::set<std::uint32_t> written;
    for (int round = 0; round < 100; ++round) {
      std::vector<Row> rows{{1, memory.length(0)}};
      for (std::int32_t parent = 0; round % 3 != 0 && parent < depth; ++parent)
        rows.push_back({2, rows.back().position + 1, 0, parent});
      layers.forward(rows);
      for (const StatePiece& piece : memory.schedule().pieces) {
        if (piece.save < 7) written.insert(piece.save);
      }
      memory.keep(random() % rows.size());
    }
    CHECK(written.size() == (depth == 3 ? 2 : 3));
    CHECK(memory.restorable(0, 19) == 19);
  }
}

TEST_CASE("a tree that grows over several batches can still go back to its root") {
  Layers layers{all_kinds[0], room(all_kinds[0], 5, 32)};
  layers.feed(message(20));
  layers.forward(std::array<Row, 2>{{{1, 20}, {2, 21, 0, 0}}});
  layers.forward(std::array<Row, 1>{{{3, 22, 0, 1}}}, Branches::kept);
  layers.memory.keep(0);
  CHECK(layers.memory.restorable(0, 21) == 21);
}

TEST_CASE("a long chain that is always right is never replayed") {
  Layers layers{all_kinds[0], room(all_kinds[0], 3, 32, 8)};
  layers.feed(message(40));
  for (int round = 0; round < 20; ++round) {
    std::vector<Row> rows{{1, layers.memory.length(0)}};
    for (std::int32_t parent = 0; parent < 7; ++parent) rows.push_back({2, rows.back().position + 1, 0, parent});
    layers.forward(rows);
  }
  CHECK(layers.memory.replayed_tokens() == 0);
}

TEST_CASE("the slot that a text's logs start from outlasts a failed pass, and is the checkpoint for a message") {
  Layers layers{all_kinds[0], room(all_kinds[0], 4, 32, 8)};
  const auto guess = [&](int fails) {
    const std::uint32_t at = layers.memory.length(0);
    layers.forward(std::array<Row, 3>{{{1, at}, {2, at + 1, 0, 0}, {3, at + 2, 0, 1}}}, Branches::dropped, true, fails);
  };
  layers.feed(message(70));
  guess(-1);
  guess(0);
  CHECK(layers.memory.kept_lengths(0) == std::vector{71U});
  layers.feed(message(30));
  for (int round = 0; round < 10; ++round) guess(-1);
  CHECK(layers.memory.restorable(0, 73) == 71);
}

TEST_CASE("a sequence that goes on from logs spares the slot that another shares") {
  Layers layers{all_kinds[0], room(all_kinds[0], 3, 32, 8)};
  layers.feed(message(70));
  layers.forward(std::array<Row, 3>{{{1, 70}, {2, 71, 0, 0}, {3, 72, 0, 1}}});
  layers.memory.share(0, 1, 71);
  layers.feed({4});
  layers.feed({5}, 1);
  CHECK(layers.memory.replayed_tokens() == 0);
}

TEST_CASE("a fork that is expected gets a checkpoint") {
  for (const StateKinds& kinds : all_kinds) {
    Layers layers{kinds, room(kinds, 3, 32)};
    layers.memory.expect_fork(0, 77);
    layers.feed(message(300));
    CHECK(layers.memory.restorable(0, 90) >= 77);
  }
}
