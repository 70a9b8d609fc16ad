// The containers that are threaded through their elements, each against a plain model.
#include <algorithm>
#include <array>
#include <deque>

#include "property.h"
#include "support/fifo.h"
#include "support/timer_heap.h"

namespace ibnem {
namespace {

struct Item {
  Timer timer;
  WorkHook<Item> hook;
  Item* next = nullptr;
};

TEST(TimerHeap, AlwaysKnowsTheEarliestDeadline) {
  for_all_seeds([](std::mt19937& random) {
    std::array<Item, 20> items;
    TimerHeap<Item> heap;
    for (int step = 0; step < 300; ++step) {
      const bool takes_first = heap.next() != kNever && random() % 3 == 0;
      heap.schedule(takes_first ? heap.first() : items[random() % items.size()],
                    random() % 3 == 0 ? kNever : TimePoint(Duration(random() % 50)));
      TimePoint earliest = kNever;
      for (const Item& item : items) earliest = std::min(earliest, item.timer.due);
      ASSERT_TRUE(heap.next() == earliest);
    }
  });
}

TEST(Lists, KeepTheirOrderThroughRemovals) {
  for_all_seeds([](std::mt19937& random) {
    std::array<Item, 5> items;
    WorkList<Item, &Item::hook> list;
    Fifo<Item> fifo;
    std::deque<Item*> model;
    for (int step = 0; step < 100; ++step) {
      Item& item = items[random() % items.size()];
      const bool listed = std::count(model.begin(), model.end(), &item) != 0;
      ASSERT_EQ(item.hook.listed(), listed);
      if (random() % 3 == 0) {
        list.remove(item);
        fifo.remove(&item);
        std::erase(model, &item);
      } else {
        list.add(item);
        if (listed) continue;
        fifo.push(&item);
        model.push_back(&item);
      }
    }
    for (const Item* item : fifo) {
      ASSERT_FALSE(model.empty());
      ASSERT_TRUE(item == model.front() && item == list.pop());
      model.pop_front();
    }
    EXPECT_TRUE(model.empty() && list.empty());
  });
}

}  // namespace
}  // namespace ibnem
