// Who has which slot of VRAM and of RAM. It only keeps the books; its caller moves the bytes.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "ntx/tier/any_policy.hpp"
#include "ntx/weights/experts/cache_level.hpp"

namespace ntx::detail {

/// A turn is one layer of one pass. An expert that a turn uses or moves keeps its slots until the next.
class ExpertCache {
 public:
  /// Whether the pass would make a copy anyway.
  enum class Copy { needed, extra };

  struct Promotion {
    std::optional<ExpertId> loser;  ///< Who had the slot.
    bool writes_back = false;       ///< It must be copied from there to RAM first.
  };

  ExpertCache(const ExpertSet& experts, std::span<const ExpertSlots> slots, AnyCacheRule rule)
      : experts_{experts},
        rule_{std::move(rule)},
        entries_(slots.size()),
        vram_{experts, entries_, &ExpertSlots::vram},
        ram_{experts, entries_, &ExpertSlots::ram} {
    offers_.reserve(slots.size());
    on_trial_.reserve(slots.size());
    for (ExpertId id = 0; id < slots.size(); ++id) {
      entries_[id].slots = slots[id];
      uses_ram_ |= slots[id].ram != nullptr;
      uses_disk_ |= slots[id].is_on_disk();
    }
  }

  /// Adds a slot of VRAM for experts of that layer's size. All such slots lie in one allocation, apart from the others.
  void borrow(std::uint32_t layer, std::byte* slot) {
    vram_.add_slot(layer, slot);
    first_borrowed_ = first_borrowed_ != nullptr ? std::min(first_borrowed_, slot, std::less{}) : slot;
    last_borrowed_ = std::max(last_borrowed_, slot, std::less{});
  }
  /// Those of them that start in `due`. Their holders fall back to RAM, or to the disk if the plan has that tier.
  void give_back(std::span<const std::byte> due) {
    const auto goes = [&](const std::byte* slot) {
      return !std::less{}(slot, due.data()) && std::less{}(slot, due.data() + due.size());
    };
    vram_.drop_free_slots(goes);
    for (ExpertId id = 0; id < entries_.size(); ++id) {
      if (!goes(slots(id).vram)) continue;
      entries_[id].slots.vram = nullptr;
      notice(id);
    }
  }

  /// A long prompt says much about what comes next, but should not drown out the tokens that follow it.
  void start_pass(std::uint32_t rows) {
    constexpr std::uint32_t most_tokens = 16;
    now_ += std::min(rows, most_tokens);
    use_of_a_row_ = static_cast<double>(std::min(rows, most_tokens)) / rows;
    batch_ = rows > 1;
  }
  /// For a host that waits for the next turn, which will be this layer's. The present turn has made its last change.
  void prepare_turn(std::uint32_t layer) {
    vram_.prepare(turn_ + 1);
    for (const CacheEntry& entry :
         std::span{entries_}.subspan(std::size_t{layer} * experts_.shape.experts, experts_.shape.experts))
      __builtin_prefetch(&entry);
  }
  void start_turn() { ++turn_; }
  void use(ExpertId id, std::uint32_t rows) {
    entries_[id].worth = rule_.after_use(worth(id), rows * use_of_a_row_, now_);
    hold(id, turn_);
  }

  const ExpertSlots& slots(ExpertId id) const { return entries_[id].slots; }
  double worth(ExpertId id) const { return entries_[id].worth; }

  /// Gives a slot in VRAM to an expert of this turn, if it deserves one.
  std::optional<Promotion> promote(ExpertId id, Copy copy) {
    const auto offer = vram_.offer(id, turn_, batch_);
    if (!offer) return std::nullopt;
    Promotion promotion{offer->holder};
    if (const std::optional<ExpertId> loser = offer->holder) {
      // Beside a read from disk, one more copy is nothing.
      const bool homeless = slots(*loser).ram == nullptr;
      const bool extra = copy == Copy::extra || (homeless && slots(id).ram != nullptr);
      if (!(worth(id) > worth(*loser)) || (extra && !rule_.pays_to_move(worth(id), worth(*loser), now_)))
        return std::nullopt;
      promotion.writes_back = homeless && admit(*loser);
      if (slots(*loser).ram == nullptr && !uses_disk_) return std::nullopt;
      hold(*loser, turn_);
    }
    hand(vram_, *offer, id, turn_);
    return promotion;
  }

  /// Gives a slot in RAM to an expert, if it deserves one.
  bool admit(ExpertId id) {
    const auto offer = ram_.offer(id, turn_, batch_);
    if (!offer) return false;
    if (offer->holder && !entries_[*offer->holder].is_safe_in_vram() &&
        !(uses_disk_ && worth(id) > worth(*offer->holder)))
      return false;
    hand(ram_, *offer, id, turn_);
    return true;
  }

  /// As admit(), for an expert that is about to be read. For one row it must lead by the rule's margin, so that most
  /// reads land in the same few buffers: where a CPU copies the bytes, as for a virtual disk, those are in its cache.
  bool admit_from_disk(ExpertId id) {
    const auto offer = ram_.offer(id, turn_, batch_);
    return offer && (batch_ || displaces(id, *offer)) && admit(id);
  }

  /// Gives a slot in RAM to an expert on disk, whatever its worth, and holds it through the next turn. It is then on
  /// trial: unless it leads by that margin, a later one gets the same slot.
  bool reserve(ExpertId id) {
    if (!slots(id).is_on_disk()) return false;
    auto offer = ram_.offer(id, turn_, batch_);
    if (!offer) return false;
    std::erase_if(on_trial_, [&](ExpertId one) { return slots(one).ram == nullptr || one == offer->holder; });
    const auto is_due = [&](ExpertId one) { return !is_held(one) && ram_.share_slots(one, id); };
    if (const auto oldest = std::ranges::find_if(on_trial_, is_due); oldest != on_trial_.end()) {
      if (!displaces(*oldest, *offer)) offer = {slots(*oldest).ram, *oldest};
      on_trial_.erase(oldest);
    }
    on_trial_.push_back(id);
    hand(ram_, *offer, id, turn_ + 1);
    return true;
  }
  /// Gives slots in VRAM to some experts of the next layer, whatever their worth, and holds them through the next turn.
  /// Returns how many of them got one.
  std::size_t reserve_ahead(std::span<const ExpertId> wanted) {
    if (wanted.empty()) return 0;
    vram_.offer_ahead(experts_.layer_of(wanted.front()), wanted.size(), turn_, offers_);
    for (std::size_t i = 0; i < offers_.size(); ++i) hand(vram_, offers_[i], wanted[i], turn_ + 1);
    return offers_.size();
  }
  bool uses_disk() const { return uses_disk_; }
  bool can_reserve() const { return uses_disk_ && uses_ram_; }
  /// Whether the present turn has used or moved it, or it is reserved.
  bool is_held(ExpertId id) const { return entries_[id].turn >= turn_; }

  /// After a turn that failed, frees the slots that it gave out, since their bytes may not have come.
  void abandon_turn() {
    // No turn has given any out yet, if a pass fails before the first.
    for (CacheLevel* level : {&vram_, &ram_}) level->free_those_given_since(std::max<std::uint64_t>(turn_, 1));
  }

 private:
  /// Whether it is worth what taking that slot in RAM would lose.
  bool displaces(ExpertId id, const CacheLevel::Offer& offer) const {
    return !offer.holder || entries_[*offer.holder].is_safe_in_vram() ||
           rule_.pays_to_move(worth(id), worth(*offer.holder), now_);
  }

  void notice(ExpertId id) {
    vram_.notice(id);
    ram_.notice(id);
  }
  void hold(ExpertId id, std::uint64_t turn) {
    entries_[id].turn = turn;
    vram_.notice_hold(id, turn_);
    ram_.notice_hold(id, turn_);
  }
  void hand(CacheLevel& level, const CacheLevel::Offer& offer, ExpertId id, std::uint64_t turn) {
    level.hand(offer, id, turn);
    entries_[id].borrowed = is_borrowed(slots(id).vram);
    if (offer.holder) notice(*offer.holder);
    hold(id, turn);
  }

  bool is_borrowed(const std::byte* slot) const {
    return slot != nullptr && !std::less{}(slot, first_borrowed_) && !std::less{}(last_borrowed_, slot);
  }

  const ExpertSet& experts_;
  AnyCacheRule rule_;
  std::vector<CacheEntry> entries_;
  CacheLevel vram_;
  CacheLevel ram_;
  std::byte* first_borrowed_ = nullptr;
  std::byte* last_borrowed_ = nullptr;
  std::vector<CacheLevel::Offer> offers_;
  std::vector<ExpertId> on_trial_;  // The oldest first.
  bool uses_disk_ = false;          // If the plan left nothing on disk, no expert is ever dropped there.
  bool uses_ram_ = false;
  double now_ = 0;
  double use_of_a_row_ = 1;
  bool batch_ = false;
  std::uint64_t turn_ = 0;
};

}  // namespace ntx::detail
