// Sizes a workspace, which needs no CUDA.
#include <normshift/batch_norm_args.hpp>

int main() {
  normshift::batch_norm_forward_args<float> args;
  args.x.desc = normshift::make_desc<normshift::channels_last>({8, 8});
  return normshift::workspace_bytes(args) > 0 ? 0 : 1;
}
