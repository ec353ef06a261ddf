// A value whose copies share their memory until one of them changes.
#pragma once

#include <atomic>
#include <memory>

namespace hvtrace {

// Copying freezes the shared value for good, and whoever edits a frozen value first takes a copy of its own.
// So no thread ever writes what another may read, and no decision depends on a reference count.
template <class Value>
class CopyOnWrite {
 public:
  CopyOnWrite() : node_(empty()) {}
  CopyOnWrite(const CopyOnWrite& other) : node_(other.freeze()) {}
  CopyOnWrite& operator=(const CopyOnWrite& other) {
    if (this != &other) node_ = other.freeze();
    return *this;
  }
  ~CopyOnWrite() = default;

  const Value& operator*() const { return node_->value; }
  const Value* operator->() const { return &node_->value; }
  bool shares_with(const CopyOnWrite& other) const { return node_ == other.node_; }

  // The result is valid until this object is next copied or assigned.
  Value& edit() {
    if (node_->frozen.load(std::memory_order_relaxed)) node_ = std::make_shared<Node>(node_->value, false);
    return node_->value;
  }

 private:
  struct Node {
    Node(const Value& initial, bool is_frozen) : value(initial), frozen(is_frozen) {}
    Value value;
    std::atomic<bool> frozen;
  };

  static const std::shared_ptr<Node>& empty() {
    static const std::shared_ptr<Node> node = std::make_shared<Node>(Value{}, true);
    return node;
  }
  const std::shared_ptr<Node>& freeze() const {
    if (!node_->frozen.load(std::memory_order_relaxed)) node_->frozen.store(true, std::memory_order_relaxed);
    return node_;
  }

  std::shared_ptr<Node> node_;
};

}  // namespace hvtrace
