#pragma once

namespace hvtrace {

// The key's value, or a default one that is not added to the map.
template <class Map>
const typename Map::mapped_type& found_or_empty(const Map& map, const typename Map::key_type& key) {
  static const typename Map::mapped_type empty;
  const auto found = map.find(key);
  return found == map.end() ? empty : found->second;
}

}  // namespace hvtrace
