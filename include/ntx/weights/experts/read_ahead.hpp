// Keeps the disk busy from one layer's reads until the next layer's choices, with the first bytes of guessed experts.
// It reads only as much as fills that pause: more would hold up the reads that are really needed.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "ntx/core/stopwatch.hpp"
#include "ntx/weights/experts/mailboxes.hpp"
#include "ntx/weights/experts/miss_reader.hpp"

namespace ntx::detail {

class ReadAhead {
 public:
  ReadAhead(const ExpertBooks& books, const Mailboxes& mailboxes, MissReader& reader)
      : shape_{books.experts.shape}, cache_{books.cache}, mailboxes_{mailboxes}, reader_{reader} {
    guesses_.reserve(ExpertExchange::most_choices);
  }

  void start_pass(std::uint32_t rows, double disk_speed) {
    rows_ = rows;
    disk_speed_ = disk_speed;
    pause_.reset();
    queued_seconds_ = 0;
  }

  /// RAM needs only the next layer's guess, but the disk's pause often spans several layers.
  std::uint32_t layers_guessed(std::uint32_t layer) const {
    return std::min(cache_.uses_disk() && rows_ == 1 ? RouterWork::most_guesses : 1, shape_.layers - 1 - layer);
  }

  /// The layer's own reads have ended. A drive shares its time among its requests, and a virtual one may report none
  /// before it has done them all, so any sooner the guesses would only end with those.
  void fill_pause(std::uint32_t layer, bool has_read) {
    if (!cache_.uses_disk()) return;
    pause_ = {{}, has_read};
    if (has_read) queued_seconds_ = 0;
    const std::size_t choices = std::size_t{rows_} * shape_.used;
    guesses_.resize(layers_guessed(layer) * choices);
    for (std::uint32_t lead = 1; lead <= layers_guessed(layer); ++lead)
      mailboxes_.await_guess(layer + lead, lead, std::span{guesses_}.subspan((lead - 1) * choices, choices));

    // A guess's rank says more about its odds than its lead does.
    for (std::uint32_t rank = 0; rank < shape_.used; ++rank) {
      for (std::size_t at = rank; at < guesses_.size(); at += shape_.used) {
        const double wanted = (margin * usual_seconds(has_read) - queued_seconds_) * disk_speed_;
        if (wanted < least_bytes) return;
        const ExpertId id = (layer + 1 + at / choices) * shape_.experts + guesses_[at].expert;
        if (cache_.slots(id).is_on_disk())
          queued_seconds_ += static_cast<double>(reader_.guess(id, static_cast<std::uint64_t>(wanted))) / disk_speed_;
      }
    }
  }

  /// The next layer's choices have come.
  void end_pause() {
    if (!pause_) return;
    const double seconds = pause_->clock.seconds();
    double& usual = usual_seconds(pause_->has_read);
    usual += (std::min(seconds, 4 * usual) - usual) / 16;  // A rare long wait says nothing about the next.
    queued_seconds_ = std::max(queued_seconds_ - seconds, 0.0);
  }

 private:
  static constexpr double margin = 1.5;  // For the time until the next reads reach the drive.
  static constexpr double least_bytes = kib(32);

  struct Pause {
    Stopwatch clock;
    bool has_read = false;
  };

  /// A layer that has read takes longer, since the device has yet to copy those experts.
  double& usual_seconds(bool has_read) { return usual_seconds_[has_read ? 1 : 0]; }

  const ExpertShape& shape_;
  const ExpertCache& cache_;
  const Mailboxes& mailboxes_;
  MissReader& reader_;
  std::uint32_t rows_ = 0;
  double disk_speed_ = 0;
  std::vector<Choice> guesses_;  // [lead][row][rank]
  std::optional<Pause> pause_;
  std::array<double, 2> usual_seconds_{100e-6, 200e-6};
  double queued_seconds_ = 0;  // Of guesses that the disk has probably not read yet.
};

}  // namespace ntx::detail
