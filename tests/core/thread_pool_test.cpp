#include "ntx/core/thread_pool.hpp"

#include <algorithm>
#include <chrono>
#include <latch>

#include "support/support.hpp"

using namespace ntx;
using detail::ThreadPool;

TEST_CASE("the caller's own work runs once, and its exception waits for the tasks") {
  for (const unsigned threads : {1U, 3U}) {
    ntx::detail::ThreadPool pool{threads};
    std::atomic<int> done = 0;
    const auto run = [&] {
      pool.for_each(50, [&](std::size_t, unsigned) { ++done; }, [] { throw ntx::Error{"meanwhile"}; });
    };
    CHECK(ntx::test::error_of(run) == "meanwhile");
    CHECK(done == 50);
  }
}

TEST_CASE("the pool runs each index once, job after job") {
  for (const unsigned threads : {1U, 2U, 5U}) {
    ThreadPool pool{threads};
    CHECK(pool.size() == threads);
    for (std::size_t count = 0; count < 300; ++count) {
      std::vector<std::atomic<int>> calls(count);
      pool.for_each(count, [&](std::size_t index, unsigned /*thread*/) { ++calls.at(index); });
      REQUIRE(std::ranges::all_of(calls, [](const auto& times) { return times == 1; }));
    }
  }
}

TEST_CASE("all threads work at once, each under its own number, also after they have slept") {
  constexpr unsigned threads = 3;
  ThreadPool pool{threads};
  for (int round = 0; round < 3; ++round) {
    std::latch all_here{threads};
    std::vector<unsigned> numbers(threads);
    pool.for_each(threads, [&](std::size_t index, unsigned thread) {
      numbers[index] = thread;
      all_here.arrive_and_wait();
    });
    std::ranges::sort(numbers);
    CHECK(numbers == std::vector<unsigned>{0, 1, 2});
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
  }
}

TEST_CASE("a task's exception reaches the caller, and the pool goes on working") {
  for (const unsigned threads : {1U, 3U}) {
    ThreadPool pool{threads};
    const auto failing = [](std::size_t index, unsigned /*thread*/) {
      if (index % 10 == 7) throw IoError{"seven"};
    };
    CHECK(test::error_of<IoError>([&] { pool.for_each(100, failing); }) == "seven");

    std::atomic<std::size_t> sum = 0;
    pool.for_each(100, [&](std::size_t index, unsigned /*thread*/) { sum += index; });
    CHECK(sum == 4950);
  }
}
