// Tells the device what is to become of a layer's misses, and which slots they go into.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "ntx/weights/experts/head_start.hpp"
#include "ntx/weights/experts/miss_reader.hpp"

namespace ntx::detail {

class OrderWriter {
 public:
  OrderWriter(const ExpertBooks& books, const ExpertStore& store, std::span<std::byte> ring, const Mailboxes& mailboxes,
              const MissReader& reader, Device& device)
      : experts_{books.experts},
        cache_{books.cache},
        ring_{ring},
        mailboxes_{mailboxes},
        reader_{reader},
        device_{device},
        ram_{store.pinned_ram()},
        ram_on_device_{device.reach(ram_)},
        slot_bytes_{slot_size(experts_.all).vram} {
    lent_.reserve(ExpertExchange::most_choices);
  }

  /// In a layer. 0 if the device cannot fetch these experts by itself.
  std::uint64_t most_misses() const { return ram_ != nullptr && can_copy_in_words() ? ring_slots() : 0; }

  /// What the `lender` has had copied for a layer is then not copied again. The device must end those copies before it
  /// multiplies by them for this writer, and do that before the lender's next layer but one.
  void borrow_from(OrderWriter& lender) {
    lender_ = &lender;
    lender.lends_ = true;
  }
  /// About the bytes that this spares the link.
  std::uint64_t borrowed_bytes(std::span<const Choice> choices) const {
    std::uint64_t bytes = 0;
    for (const auto& [id, copy] : borrowed()) {
      if (std::ranges::count(choices, id % experts_.shape.experts, &Choice::expert) > 0)
        bytes += copy.bytes[down_slice];
    }
    return bytes;
  }

  /// Where an expert of the layer has its slices in a slot.
  void address(std::uint32_t layer, ExpertExchange& exchange) const {
    const SliceAddresses slices = slices_in_vram(experts_.of_layer(layer).front(), ring_.data());
    for (std::size_t i = 0; i < slices.size(); ++i)
      exchange.offsets[i] = static_cast<std::uint32_t>(slices[i] - ring_.data());
  }

  /// Comes before the cache changes for a layer, and before a pass.
  void start_turn() {
    written_ = {};
    lent_.clear();
  }

  /// For the layer's `misses` from `first` up to `end`, which must stay as they are until the next turn.
  void write(std::uint32_t layer, std::span<const Choice> choices, std::span<const ExpertJob> misses, std::size_t first,
             std::size_t end, HeadStart& head_start) {
    for (std::size_t index = first; index < end; ++index) write(layer, choices, misses[index], index, head_start);
    if (end == misses.size()) written_ = {layer, misses};
  }
  bool has_written_all() const { return written_.layer.has_value(); }

  /// Once the device is idle, makes the copies that the books count on and it has not made.
  void make_up_for_stall() {
    if (!written_.layer || !mailboxes_.has_dropped_orders_of(*written_.layer)) return;
    for (const ExpertJob& job : written_.jobs) {
      const ExpertSlots& slots = cache_.slots(job.id);
      if (const std::optional<ExpertId> loser = job.written_back)
        write_back_expert(device_, experts_[*loser], {slots.vram, cache_.slots(*loser).ram});
      if (slots.vram != nullptr) upload_expert(device_, experts_[job.id], {slots.vram, reader_.slot_of(job.id)});
    }
    device_.finish(Queue::copy);
  }

 private:
  /// The last turn, if all its orders were written.
  struct Written {
    std::optional<std::uint32_t> layer;
    std::span<const ExpertJob> jobs;
  };
  struct Lent {
    ExpertId id;
    EarlyCopy::Arrival copy;
  };

  std::size_t ring_slots() const { return ring_.size() / slot_bytes_; }
  std::span<const Lent> borrowed() const { return lender_ != nullptr ? lender_->lent_ : std::span<const Lent>{}; }

  /// The device copies 16 bytes at a time, and a loser's slices out of the very places that the winner's go into.
  bool can_copy_in_words() const {
    std::map<SlotSize, const Expert*> first_of_size;
    const auto bytes = [](const Slice& slice) { return slice.extent.bytes; };
    for (const Expert& expert : experts_.all) {
      if (!std::ranges::equal(expert, *first_of_size.emplace(slot_size(expert), &expert).first->second, {}, bytes,
                              bytes))
        return false;
      if (std::ranges::any_of(
              expert, [](const Slice& slice) { return slice.extent.offset % ExpertExchange::copied_together != 0; }))
        return false;
    }
    const ExpertShape& shape = experts_.shape;
    return shape.width % Operand::group == 0 && shape.hidden % Operand::group == 0 && slot_bytes_ >> 32 == 0;
  }

  SliceAddresses reached_in_ram(ExpertId id) const {
    std::byte* const slot = reader_.slot_of(id);
    return slices_in_ram(experts_[id],
                         slot == cache_.slots(id).ram ? ram_on_device_ + (slot - ram_) : device_.reach(slot));
  }

  /// What VRAM has of an expert already.
  EarlyCopy::Arrival find_copy(ExpertId id, HeadStart& head_start) const {
    const auto found = std::ranges::find(borrowed(), id, &Lent::id);
    // A borrowed one may not be there yet when it would be moved into the cache.
    return found != borrowed().end() && cache_.slots(id).vram == nullptr ? found->copy : head_start.arrived(id);
  }

  /// A lender's layers fill the ring from its two ends in turn, so that the next spares most of what is lent.
  std::byte* ring_slot(std::uint32_t layer, std::size_t index) const {
    return &ring_[(lends_ && layer % 2 != 0 ? ring_slots() - 1 - index : index) * slot_bytes_];
  }

  /// Each choice of the expert gets an order, and the first of them has the copies. It is the layer's miss `index`.
  void write(std::uint32_t layer, std::span<const Choice> choices, const ExpertJob& job, std::size_t index,
             HeadStart& head_start) {
    using Help = CpuHelp::Kind;
    std::byte* const cached = cache_.slots(job.id).vram;
    const Help help = job.way == Way::split ? Help::gate_up : job.way == Way::computed ? Help::all : Help::none;
    const auto early = help != Help::all ? find_copy(job.id, head_start) : EarlyCopy::Arrival{};
    const ExpertOrder shared{
        .slot = cached != nullptr       ? cached
                : early.slot != nullptr ? early.slot
                                        : ring_slot(layer, index),
        .help = {.kind = help, .first_column = help == Help::none ? experts_.shape.hidden : job.copied_rows}};
    ExpertOrder next = shared;
    next.early_slot = early.slot;
    next.is_cached = cached != nullptr;
    next.loser = job.loser.value_or(ExpertOrder::nobody);
    const SliceAddresses from = reached_in_ram(job.id);
    const SliceAddresses back = job.written_back ? reached_in_ram(*job.written_back) : SliceAddresses{};
    const auto padded = [](std::uint64_t bytes) {
      return static_cast<std::uint32_t>(round_up(bytes, ExpertExchange::copied_together));
    };
    EarlyCopy::Arrival copy{shared.slot};
    for (std::size_t slice = 0; slice < from.size(); ++slice) {
      const std::uint32_t bytes = padded(copy.bytes[slice] = copied_bytes(experts_, job, slice));
      next.copies[slice] = {from[slice], back[slice], bytes, std::min(padded(early.bytes[slice]), bytes)};
    }
    if (lends_ && help != Help::all && cached == nullptr && index + choices.size() < ring_slots())
      lent_.push_back({job.id, copy});
    std::uint16_t cpu_row = job.first_cpu_row;
    for (std::uint32_t choice = 0; choice < choices.size(); ++choice) {
      if (choices[choice].expert != job.id % experts_.shape.experts) continue;
      next.help.row = cpu_row++;
      mailboxes_.order(layer, choice, std::exchange(next, shared));
    }
  }

  const ExpertSet& experts_;
  const ExpertCache& cache_;
  std::span<std::byte> ring_;
  const Mailboxes& mailboxes_;
  const MissReader& reader_;
  Device& device_;
  std::byte* ram_;
  std::byte* ram_on_device_;
  std::uint64_t slot_bytes_;
  const OrderWriter* lender_ = nullptr;
  bool lends_ = false;
  // Of the turn.
  Written written_;
  std::vector<Lent> lent_;
};

}  // namespace ntx::detail
