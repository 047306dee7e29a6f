// A KV cache, with the sliding windows and recurrent states that go with it.
//
// Those cannot be rewound, and there is room for only some. So truncate(), share() and keep() touch the cells alone,
// and a pass that finds no state before a row replays the tokens since the last one that has. That may take more
// passes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "ntx/memory/checkpoints.hpp"
#include "ntx/memory/kv_cache.hpp"
#include "ntx/memory/state_kinds.hpp"
#include "ntx/memory/window_ring.hpp"
#include "ntx/plan/layout.hpp"

namespace ntx::detail {

class HybridMemory final : public KvCache {
 public:
  static constexpr std::uint32_t slots_for_guesses = 2;  ///< The states before a tree of them, and after.

  /// `starts_message` may be empty.
  HybridMemory(const StateKinds& kinds, const Capacity& capacity, std::function<bool(Token)> starts_message)
      : KvCache{capacity.context, capacity.batch},
        kinds_{kinds},
        batch_{capacity.batch},
        most_sequences_{std::max(capacity.sequences, (capacity.slots + 1) / 2)},
        sequence_slots_{capacity.sequences},
        guess_slots_{capacity.guess_slots},
        slots_{cells(), capacity.slots},
        logs_{cells(), slots_, capacity.logs},
        ring_{cells(), kinds.window, capacity.window_cells},
        checkpoints_{cells(), slots_, logs_, kinds.recurrent, std::move(starts_message)},
        forest_{kinds.any() ? cells() : std::span<const Cell>{}} {}
  HybridMemory(const HybridMemory&) = delete;
  HybridMemory& operator=(const HybridMemory&) = delete;

  std::uint32_t restorable(SequenceId sequence, std::uint32_t most) const override {
    most = std::min(most, length(sequence));
    if (most == 0 || !kinds_.any()) return most;
    const CellId cell = last_saved(trunk(sequence)[most - 1], false);
    return cell == no_cell ? 0 : cells()[cell].position + 1;
  }
  std::size_t most_sequences() const override { return kinds_.any() ? most_sequences_ : KvCache::most_sequences(); }
  std::size_t most_guessing(std::size_t running) const override {
    return kinds_.recurrent ? (guess_slots_ + left_after(sequence_slots_, running)) / slots_for_guesses : running;
  }
  void expect_fork(SequenceId sequence, std::uint32_t length) override {
    if (kinds_.any()) checkpoints_.expect_fork(sequence, length);
  }
  void expect_rollback(SequenceId sequence, std::uint32_t length) override {
    rollbacks_.erase(sequence);
    if (kinds_.recurrent && length < KvCache::length(sequence)) rollbacks_[sequence] = length;
  }
  void set_running(std::span<const SequenceId> sequences) override {
    if (kinds_.any()) running_.assign(sequences.begin(), sequences.end());
  }
  void truncate(SequenceId sequence, std::uint32_t length) override {
    if (length == 0) {
      checkpoints_.forget(sequence);
      rollbacks_.erase(sequence);
    }
    KvCache::truncate(sequence, length);
  }

  void admit(std::span<const Row> rows, Branches branches) override {
    KvCache::admit(rows, branches);
    computed_ = 0;
    relisted_ = false;
    if (!kinds_.any()) return;
    for (const PassRow& row : admitted()) checkpoints_.note(row.cell);
    // While branches are open, a sequence may yet go back to where they start.
    if (branches == Branches::kept) return;
    for (const SequenceId sequence : sequences_of(admitted())) {
      const auto rollback = rollbacks_.find(sequence);
      slots_.free_passed(trunk(sequence), rollback != rollbacks_.end() ? rollback->second : length(sequence));
    }
  }

  /// A pass that needs no recurrent state can take them as they are.
  using KvCache::admitted;

  /// Lays out the next pass for the admitted rows, and returns its rows; none once all are done. Replayed rows share a
  /// pass with them only if it `mixes`.
  std::span<const PassRow> next_pass(bool mixes) {
    if (computed_ == admitted().size()) return {};
    if (!kinds_.any()) {
      computed_ = admitted().size();
      return admitted();
    }
    forest_.clear();
    start_pass(admitted());
    const std::size_t before = computed_;
    while (computed_ < admitted().size() && add(admitted()[computed_], mixes)) ++computed_;
    const std::span<const PassRow> rows = forest_.rows();
    only_replays_ = computed_ == before;
    replayed_ += rows.size() - (computed_ - before);
    relisted_ = relisted_ || rows.size() != admitted().size() || computed_ - before != rows.size();
    if (relisted_) list(rows);
    checkpoints_.choose(forest_, ends());
    if (kinds_.recurrent) forest_.write(schedule_);
    if (kinds_.window > 0) list_windows(rows);
    return rows;
  }

  /// Must follow a pass that failed, before retract().
  void abandon_pass() {
    slots_.abandon_pass();
    ring_.abandon_pass();
  }

  /// Where the layers have what a sequence needs to go on from some length.
  struct Checkpoint {
    std::uint32_t slot = no_slot;
    std::vector<std::uint32_t> window;  ///< The ring's entries, by position.
  };

  /// The sequence's end and its checkpoints, as far as slots have them. Logs count as the slot that they start from. If
  /// its end is lost, as after a large tree of guesses, spare states count too.
  std::vector<std::uint32_t> kept_lengths(SequenceId sequence) const {
    if (length(sequence) == 0 || !kinds_.any()) return {};
    const std::uint32_t last = logs_.locate(trunk(sequence).back()).base;
    std::vector<std::uint32_t> lengths;
    for (const CellId cell : slots_.by_worth()) {
      const std::uint32_t end = cells()[cell].position + 1;
      if (end > length(sequence) || trunk(sequence)[end - 1] != cell || restorable(sequence, end) < end) continue;
      const std::uint32_t slot = slots_.find(cell);
      if (slot == last || slots_.use(slot) > StateUse::spare || last == no_slot) lengths.push_back(end);
    }
    return lengths;
  }

  Checkpoint checkpoint_at(SequenceId sequence, std::uint32_t length) const {
    Checkpoint found{slots_.find(trunk(sequence)[length - 1])};
    for (const CellId cell : window_before(sequence, length)) found.window.push_back(ring_.entry_of(cell));
    return found;
  }

  /// Makes room for one at the sequence's end, whose cell is new. Entries that are there already are given as no_slot.
  /// If it is not filled, abandon_pass() must follow.
  Checkpoint add_checkpoint(SequenceId sequence) {
    start_pass({});
    Checkpoint added{slots_.take(trunk(sequence).back(), StateUse::checkpoint, Evicts::anything)};
    ring_.hold_window(trunk(sequence).back());
    for (const CellId cell : window_before(sequence, length(sequence))) {
      const bool is_new = !ring_.has(cell);
      ring_.assign(cell, slots_);
      added.window.push_back(is_new ? ring_.entry_of(cell) : no_slot);
    }
    return added;
  }

  bool is_free(std::uint32_t slot) const { return slots_.is_free(slot); }
  bool only_replays() const { return only_replays_; }
  std::uint64_t replayed_tokens() const { return replayed_; }
  /// Like views(), but of the ring's entries.
  std::span<const RowView> window_views() const { return window_views_; }
  const StateSchedule& schedule() const { return schedule_; }

  /// Writes the runs for the pass's first rows and for the rest, as two passes that go through each layer in that
  /// order. Returns false if the rest would start from a state that is not saved, or has cells listed among the first
  /// rows'.
  bool cut(std::uint32_t first_rows, std::array<StateSchedule, 2>& schedules) const {
    // A GPU also fetches the cells that are listed before a row's own, and they must have been written.
    const auto own_entry = [](const RowView& view) { return view.entry(view.visible() - 1); };
    for (const std::span<const RowView> all : {views(), window_views()}) {
      if (!all.empty() && own_entry(std::ranges::max(all.first(first_rows), {}, own_entry)) >
                              own_entry(std::ranges::min(all.subspan(first_rows), {}, own_entry)))
        return false;
    }
    if (!kinds_.recurrent) return true;
    if (!forest_.can_cut_at(first_rows)) return false;
    forest_.write(schedules[0], 0, first_rows);
    forest_.write(schedules[1], first_rows, static_cast<std::uint32_t>(forest_.rows().size()));
    return true;
  }

 private:
  static std::set<SequenceId> sequences_of(std::span<const PassRow> rows) {
    std::set<SequenceId> sequences;
    for (const PassRow& row : rows) sequences.insert(row.sequence);
    return sequences;
  }

  /// Without this, one sequence's replay could drop the states of the others, and theirs its own, in every pass.
  void start_pass(std::span<const PassRow> rows) {
    slots_.start_pass();
    logs_.start_pass();
    ring_.start_pass();
    std::set<SequenceId> going_on = sequences_of(rows);
    going_on.insert(running_.begin(), running_.end());
    for (const SequenceId sequence : going_on) {
      if (length(sequence) > 0) slots_.note_running(trunk(sequence));
    }
  }

  std::span<const CellId> window_before(SequenceId sequence, std::uint32_t length) const {
    return trunk(sequence).first(length).last(std::min<std::uint64_t>(length, left_after(kinds_.window, 1)));
  }

  /// The last cell up to `cell` that a row can follow, or no_cell. It may be one of the pass that is being laid out.
  CellId last_saved(CellId cell, bool or_in_pass) const {
    const auto in_pass = [&] { return or_in_pass && forest_.find(cell) != PassForest::none; };
    while (cell != no_cell && !in_pass()) {
      const bool has_state = !kinds_.recurrent || logs_.locate(cell).slot != no_slot;
      const CellId whole = has_state ? ring_.last_whole(cell) : cells()[cell].previous;
      if (whole == cell) break;
      while (cell != whole && !in_pass()) cell = cells()[cell].previous;
    }
    return cell;
  }

  /// Adds a row, after those that it needs replayed. If they do not fit, an empty pass takes as many of those as it
  /// can.
  bool add(const PassRow& row, bool mixes) {
    const CellId start = last_saved(cells()[row.cell].previous, true);
    chain_.clear();
    for (CellId cell = row.cell; cell != start; cell = cells()[cell].previous) chain_.push_back(cell);
    const bool new_tree = forest_.find(start) == PassForest::none;
    const bool fits =
        (mixes || chain_.size() == 1) && forest_.rows().size() + chain_.size() <= batch_ &&
        (!kinds_.recurrent || forest_.steps_with(start, chain_.size()) <= Recurrence::most_steps(batch_)) &&
        (kinds_.window == 0 || ring_.has_room(chain_.size() + (new_tree ? kinds_.window - 1 : 0)));
    if (!fits && !forest_.rows().empty()) return false;
    if (new_tree) ring_.hold_window(start);
    for (std::size_t left = chain_.size(); left-- > (fits ? 0 : 1) && forest_.rows().size() < batch_;) {
      forest_.add({chain_[left], row.sequence, left == 0 && row.wants_logits}, left > 0);
      if (kinds_.window > 0) ring_.reserve(chain_[left]);
    }
    return fits;
  }

  /// The last row of each sequence's trunk, or the last that is replayed.
  std::vector<std::uint32_t> ends() const {
    const std::span<const PassRow> rows = forest_.rows();
    std::map<SequenceId, std::uint32_t> last;
    for (std::uint32_t index = 0; index < rows.size(); ++index) {
      if (only_replays_ || in_trunk(rows[index])) last[rows[index].sequence] = index;
    }
    std::vector<std::uint32_t> found;
    found.reserve(last.size());
    for (const auto& [sequence, index] : last) found.push_back(index);
    return found;
  }

  void list_windows(std::span<const PassRow> rows) {
    for (const PassRow& row : rows) ring_.assign(row.cell, slots_);
    // A GPU fetches some listed cells that no row sees, and those too must hold numbers.
    const auto entry_of = [&](CellId cell) { return ring_.entry_of(ring_.has(cell) ? cell : rows.front().cell); };
    for (CellId& cell : list_also(rows, kinds_.window, window_views_)) cell = entry_of(cell);
    for (RowView& view : window_views_) view.cell = entry_of(view.cell);
  }

  StateKinds kinds_;
  std::uint32_t batch_;
  std::uint32_t most_sequences_;  // They may borrow from the checkpoints, up to half of all slots.
  std::uint32_t sequence_slots_;
  std::uint32_t guess_slots_;
  StateSlots slots_;
  StateLogs logs_;
  WindowRing ring_;
  Checkpoints checkpoints_;
  PassForest forest_;
  std::vector<SequenceId> running_;
  std::map<SequenceId, std::uint32_t> rollbacks_;
  std::vector<CellId> chain_;  // Backwards.
  std::size_t computed_ = 0;   // Of the admitted rows.
  bool relisted_ = false;      // The list of cells is no longer that of just those.
  bool only_replays_ = false;
  std::uint64_t replayed_ = 0;
  std::vector<RowView> window_views_;
  StateSchedule schedule_;
};

}  // namespace ntx::detail
