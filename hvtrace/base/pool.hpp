// Reuses large buffers, which would otherwise cost a page fault for every 4 KiB each time they are made.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace hvtrace {

// Any thread may take an item or drop one, and items may outlive the pool.
template <class Item>
class Pool {
 public:
  explicit Pool(size_t max_spares) : shelf_(std::make_shared<Shelf>()) { shelf_->spares.reserve(max_spares); }

  // A new item, or one as its last user left it. It comes back when its last owner drops it.
  std::shared_ptr<Item> take() {
    std::unique_ptr<Item> item;
    if (const std::lock_guard lock(shelf_->mutex); !shelf_->spares.empty()) {
      item = std::move(shelf_->spares.back());
      shelf_->spares.pop_back();
    }
    if (!item) item = std::make_unique_for_overwrite<Item>();
    return {item.release(), [shelf = shelf_](Item* dropped) {
              std::unique_ptr<Item> spare(dropped);
              const std::lock_guard lock(shelf->mutex);
              if (shelf->spares.size() < shelf->spares.capacity()) shelf->spares.push_back(std::move(spare));
            }};
  }

 private:
  struct Shelf {
    std::mutex mutex;
    std::vector<std::unique_ptr<Item>> spares;
  };

  std::shared_ptr<Shelf> shelf_;
};

}  // namespace hvtrace
