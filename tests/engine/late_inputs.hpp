// The input rows of a LateDevice's routers, which reach the host well after the choices, as they can from a GPU.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <thread>
#include <vector>

#include "ntx/device/routing.hpp"

namespace ntx::test {

class LateInputs {
 public:
  /// Returns what is left of the post.
  detail::RoutingPost send(detail::RoutingPost post) {
    if (post.input_copies == nullptr) return post;
    std::vector<float> rows;
    for (std::uint32_t row = 0; row < post.inputs.rows; ++row)
      rows.insert(rows.end(), post.inputs.row(row), post.inputs.row(row) + post.inputs.width);
    senders_.erase(post.input_copies);
    senders_.emplace(post.input_copies, [post, rows] {
      for (std::size_t row = 0; row < post.inputs.rows; ++row) {
        std::this_thread::sleep_for(std::chrono::milliseconds{1});
        std::copy_n(&rows[row * post.inputs.width], post.inputs.width, post.input_copies + row * post.inputs.width);
        std::atomic_ref{post.copied[row]}.store(1, std::memory_order_release);
      }
    });
    post.input_copies = nullptr;
    return post;
  }
  void finish() { senders_.clear(); }

 private:
  std::map<float*, std::jthread> senders_;  // By their destinations.
};

}  // namespace ntx::test
