// A LateDevice's two compute queues within an overlap(). They take turns at random, as far as their events allow.
#pragma once

#include <array>
#include <functional>
#include <random>
#include <utility>
#include <vector>

namespace ntx::test {

struct LateTask {
  std::function<void()> run;
  std::function<bool()> can_start;  ///< Null for one that does not wait for the host.
};

class LateOverlap {
 public:
  /// After so many tasks of a queue.
  struct Point {
    unsigned queue = 0;
    std::size_t tasks = 0;
  };

  void switch_to(unsigned queue) { current_ = queue; }
  void push(LateTask task) { queues_.at(current_).push_back({std::move(task), {}}); }
  Point end() const { return {current_, queues_.at(current_).size()}; }
  void hold(Point point) {
    queues_.at(current_).push_back({{[] {}, {}}, point});
  }

  /// Goes as far as it can without the host, and returns whether that is the end.
  bool advance(std::mt19937& random) {
    for (unsigned queue = random() % 2; is_ready(queue, true) || is_ready(queue ^= 1, true);) {
      step(queue);
      queue ^= random() % 8 == 0 ? 1 : 0;
    }
    return !is_ready(0, false) && !is_ready(1, false);
  }

  /// Its waits for the host run out. It can then be run again.
  void finish(std::mt19937& random) {
    while (!advance(random)) {
      const unsigned queue = random() % 2;
      step(is_ready(queue, false) ? queue : queue ^ 1);
    }
    done_ = {};
  }

 private:
  struct Step {
    LateTask task;
    Point after;
  };

  bool is_ready(unsigned queue, bool is_patient) const {
    if (done_[queue] == queues_[queue].size()) return false;
    const auto& [task, after] = queues_[queue][done_[queue]];
    return done_[after.queue] >= after.tasks && (!is_patient || !task.can_start || task.can_start());
  }
  void step(unsigned queue) { queues_[queue][done_[queue]++].task.run(); }

  std::array<std::vector<Step>, 2> queues_;
  std::array<std::size_t, 2> done_{};
  unsigned current_ = 0;
};

}  // namespace ntx::test
