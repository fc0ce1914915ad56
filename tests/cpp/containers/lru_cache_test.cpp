#include "support/lru_cache.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>

namespace gk {
namespace {

using testing::ElementsAre;
using testing::Pointee;

auto boxed(int value) { return std::make_shared<const int>(value); }

TEST(LruCache, ForgetsTheLeastRecentlyUsed) {
  LruCache<std::string, int> cache(3);
  for (const int value : {1, 2, 3}) cache.insert(std::to_string(value), boxed(value));
  EXPECT_THAT(cache.find("1"), Pointee(1));
  EXPECT_THAT(cache.findIf([](int value) { return value % 2 == 0; }), Pointee(2));
  EXPECT_THAT(cache.findOrMake("4", [] { return boxed(4); }), Pointee(4));
  EXPECT_THAT(cache.values(), ElementsAre(Pointee(4), Pointee(2), Pointee(1)));
  EXPECT_EQ(cache.find("3"), nullptr);
}

TEST(LruCache, KeepsTheFirstValueOfAKeyUntilItIsErased) {
  LruCache<int, int> cache(2);
  cache.insert(0, boxed(1));
  EXPECT_THAT(cache.insert(0, boxed(2)), Pointee(1));
  cache.eraseIf([](int value) { return value == 1; });
  EXPECT_THAT(cache.insert(0, boxed(3)), Pointee(3));
}

TEST(LruCache, LetsADyingValueUseIt) {
  LruCache<int, int> cache(1);
  int deaths = 0;
  const auto destroy = [&](const int*) { deaths += cache.find(-1) == nullptr; };
  for (const int key : {0, 0, 1}) cache.insert(key, {&deaths, destroy});
  cache.clear();
  EXPECT_EQ(deaths, 3);
}

TEST(ForkSafeMutex, IsFreeInAChildWhateverOtherThreadsHold) {
  ForkSafeMutex inner, outer;
  int left = 0, right = 0;
  const std::jthread busy([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield()) {
      const std::lock_guard first(outer);
      ++left;
      const ForkSafeMutex madeMeanwhile;
      const std::lock_guard second(inner);
      ++right;
    }
  });
  for (int round = 0; round < 50; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const std::lock_guard first(outer), second(inner);
      _exit(left != right);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace gk
