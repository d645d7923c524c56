// What a protocol has to offer, and how a build chooses between two at run time.
#pragma once

#include "../tile_memory.cuh"

NORMSHIFT_BEGIN_NAMESPACE
namespace detail {

/// The steps of a protocol, in the order in which a block takes them. Each protocol hides those that it needs.
/// `Messages` says where its partials are kept, and merges them.
template <class Messages>
class protocol {
public:
  using messages_type = Messages;

  NORMSHIFT_DEVICE explicit protocol(const norm_parameters& parameters) : messages_(parameters) {}

  /// Once the tile's first loads are issued.
  template <class Tile>
  NORMSHIFT_DEVICE void begin_tile(const Tile& /*tile*/) const {}
  template <class Tile>
  NORMSHIFT_DEVICE void before_first_walk(const Tile& /*tile*/) const {}
  /// By one thread for each domain, with the block's partial. If that is the total, it calls `finalize(domain, own)`.
  template <class Tile, class Partial, class Finalize>
  NORMSHIFT_DEVICE void send(const Tile& /*tile*/, int /*domain*/, const Partial& /*own*/,
                             Finalize /*finalize*/) const {}
  /// In place of that with `feature::warps_send`: by the first lane of each warp, with the warp's partial.
  template <class Tile, class Partial>
  NORMSHIFT_DEVICE void send_for_warp(const Tile& /*tile*/, const Partial& /*own*/) const {}
  /// Until the team's messages may be read.
  template <class Tile>
  NORMSHIFT_DEVICE void wait(const Tile& /*tile*/) const {}
  /// Calls `finalize(domain, total)` for each domain that `send` has not.
  template <class Tile, class Finalize>
  NORMSHIFT_DEVICE void receive(const Tile& tile, Finalize finalize) const {
    messages_.merge_team(tile, finalize);
  }

protected:
  NORMSHIFT_DEVICE const Messages& messages() const { return messages_; }

private:
  Messages messages_;
};

/// `With` in a launch that has any of these features, and `Without` in any other.
template <feature_set Features, class With, class Without>
class either {
public:
  using messages_type = typename With::messages_type;

  NORMSHIFT_DEVICE explicit either(const norm_parameters& parameters) : with_(parameters), without_(parameters) {}

  template <class Tile>
  NORMSHIFT_DEVICE void begin_tile(const Tile& tile) const {
    tile.has(Features) ? with_.begin_tile(tile) : without_.begin_tile(tile);
  }
  template <class Tile>
  NORMSHIFT_DEVICE void before_first_walk(const Tile& tile) const {
    tile.has(Features) ? with_.before_first_walk(tile) : without_.before_first_walk(tile);
  }
  template <class Tile, class Partial, class Finalize>
  NORMSHIFT_DEVICE void send(const Tile& tile, int domain, const Partial& own, Finalize finalize) const {
    tile.has(Features) ? with_.send(tile, domain, own, finalize) : without_.send(tile, domain, own, finalize);
  }
  template <class Tile, class Partial>
  NORMSHIFT_DEVICE void send_for_warp(const Tile& tile, const Partial& own) const {
    tile.has(Features) ? with_.send_for_warp(tile, own) : without_.send_for_warp(tile, own);
  }
  template <class Tile>
  NORMSHIFT_DEVICE void wait(const Tile& tile) const {
    tile.has(Features) ? with_.wait(tile) : without_.wait(tile);
  }
  /// The code that merges is large, so protocols that have the same messages share it.
  template <class Tile, class Finalize>
  NORMSHIFT_DEVICE void receive(const Tile& tile, Finalize finalize) const {
    if constexpr (!std::is_same_v<messages_type, typename Without::messages_type>) {
      if (!tile.has(Features)) return without_.receive(tile, finalize);
    }
    with_.receive(tile, finalize);
  }

private:
  With with_;
  Without without_;
};

} // namespace detail
NORMSHIFT_END_NAMESPACE
