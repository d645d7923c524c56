// A VAE decodes a large image tile by tile. If each tile were normalised alone, the seams would show; here the tiles
// share their statistics, and the result is that of the whole image.
#include "support.cuh"

#include <normshift/group_norm.cuh>

namespace ns = normshift;
using example::check;
using example::device_array;

int main() {
  if (example::count_gpus() == 0) return example::skipped;
  constexpr std::int64_t channels = 128, height = 200, width = 300, groups = 32, tile_side = 128;
  constexpr std::size_t elements = channels * height * width;
  const device_array<float> x(example::random_values<float>(elements, 1, 2, 1)), whole_y(elements), tiled_y(elements);
  const device_array<float> gamma(example::random_values<float>(channels, 1, 0.2F, 2)), mean(groups), rstd(groups);
  const ns::tensor_desc image = ns::make_desc<ns::channels_last>({1, channels, height, width});

  ns::group_norm_forward_args<float> whole;
  whole.x = {x.data(), image};
  whole.y = {whole_y.data(), image};
  whole.groups = groups;
  whole.gamma = gamma.data();
  const device_array<char> scratch(ns::workspace_bytes(whole));
  const ns::workspace workspace = {scratch.data(), scratch.size()};
  check(ns::group_norm_forward<ns::channels_last>(whole, workspace, nullptr));

  // Here the tiles are views, and those at the edges are smaller. They could as well be tensors of their own.
  std::vector<ns::group_norm_forward_args<float>> tiles;
  for (std::int64_t top = 0; top < height; top += tile_side) {
    for (std::int64_t left = 0; left < width; left += tile_side) {
      ns::tensor_desc view = image;
      view.sizes[2] = std::min(tile_side, height - top);
      view.sizes[3] = std::min(tile_side, width - left);
      const std::int64_t start = top * image.strides[2] + left * image.strides[3];
      ns::group_norm_forward_args<float>& tile = tiles.emplace_back(whole);
      tile.x = {x.data() + start, view};
      tile.y = {tiled_y.data() + start, view};
      tile.mean = mean.data();
      tile.rstd = rstd.data();
    }
  }

  const device_array<ns::moments<float>> local(tiles.size() * groups);
  for (std::size_t i = 0; i < tiles.size(); ++i) {
    check(ns::group_norm_moments<ns::channels_last>(tiles[i], local.data() + i * groups, workspace, nullptr));
  }
  check(ns::merge_moments(ns::make_merge_args(tiles[0], local.data(), static_cast<int>(tiles.size())), nullptr));
  for (const auto& tile : tiles) check(ns::group_norm_apply<ns::channels_last>(tile, nullptr));

  const double difference = example::relative_error(tiled_y.to_host(), whole_y.to_host());
  std::printf("%zu tiles differ from the whole image by %.1e\n", tiles.size(), difference);
  example::require(difference < 1e-6, "the tiles do not match");
}
