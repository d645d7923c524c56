/* The C interface of release 0.1. Callers through ctypes hold their own copies of these numbers. */
#include <normshift_c.h>

#include <string.h>

#define AT(type, field, offset, bytes)                                                                                 \
  _Static_assert(offsetof(type, field) == (offset) && sizeof(((type*)0)->field) == (bytes), #type "." #field)

_Static_assert(sizeof(normshift_tensor) == 96, "normshift_tensor");
AT(normshift_tensor, data, 0, 8);
AT(normshift_tensor, rank, 8, 4);
AT(normshift_tensor, sizes, 16, 40);
AT(normshift_tensor, strides, 56, 40);

_Static_assert(sizeof(normshift_norm) == 728, "normshift_norm");
AT(normshift_norm, dtype, 0, 4);
AT(normshift_norm, float_parameters, 4, 4);
AT(normshift_norm, activation, 8, 4);
AT(normshift_norm, frozen_statistics, 12, 4);
AT(normshift_norm, x, 16, 96);
AT(normshift_norm, y, 112, 96);
AT(normshift_norm, dy, 208, 96);
AT(normshift_norm, dx, 304, 96);
AT(normshift_norm, residual, 400, 96);
AT(normshift_norm, dresidual, 496, 96);
AT(normshift_norm, groups, 592, 8);
AT(normshift_norm, epsilon, 600, 8);
AT(normshift_norm, momentum, 608, 8);
AT(normshift_norm, gamma, 616, 8);
AT(normshift_norm, beta, 624, 8);
AT(normshift_norm, dgamma, 632, 8);
AT(normshift_norm, dbeta, 640, 8);
AT(normshift_norm, mean, 648, 8);
AT(normshift_norm, rstd, 656, 8);
AT(normshift_norm, running_mean, 664, 8);
AT(normshift_norm, running_var, 672, 8);
AT(normshift_norm, moments, 680, 8);
AT(normshift_norm, sums, 688, 8);
AT(normshift_norm, parts, 696, 8);
AT(normshift_norm, workspace, 704, 8);
AT(normshift_norm, workspace_bytes, 712, 8);
AT(normshift_norm, stream, 720, 8);

_Static_assert(sizeof(normshift_shift) == 232, "normshift_shift");
AT(normshift_shift, dtype, 0, 4);
AT(normshift_shift, pattern, 4, 4);
AT(normshift_shift, size, 8, 8);
AT(normshift_shift, dilation, 16, 8);
AT(normshift_shift, axis, 24, 8);
AT(normshift_shift, source, 32, 96);
AT(normshift_shift, target, 128, 96);
AT(normshift_shift, stream, 224, 8);

/* NOLINTBEGIN(readability-implicit-bool-conversion): in C a comparison is an int. */
_Static_assert(NORMSHIFT_F16 == 0 && NORMSHIFT_BF16 == 1 && NORMSHIFT_F32 == 2 && NORMSHIFT_F64 == 3, "dtypes");
_Static_assert(NORMSHIFT_IDENTITY == 0 && NORMSHIFT_RELU == 1 && NORMSHIFT_LEAKY_RELU == 2 && NORMSHIFT_RELU6 == 3 &&
                   NORMSHIFT_SILU == 4 && NORMSHIFT_GELU == 5 && NORMSHIFT_GELU_TANH == 6 && NORMSHIFT_HARDSWISH == 7 &&
                   NORMSHIFT_MISH == 8,
               "activations");
_Static_assert(NORMSHIFT_SHIFTNET == 0 && NORMSHIFT_TEMPORAL == 1 && NORMSHIFT_AXIAL == 2 && NORMSHIFT_FOUR_WAY == 3,
               "patterns");
/* NOLINTEND(readability-implicit-bool-conversion) */

int main(void) {
  int (*const norm_calls[])(const normshift_norm*) = {
      normshift_group_norm_forward,       normshift_group_norm_backward, normshift_batch_norm_forward,
      normshift_batch_norm_inference,     normshift_batch_norm_backward, normshift_batch_norm_moments,
      normshift_batch_norm_merge,         normshift_batch_norm_apply,    normshift_batch_norm_backward_reduce,
      normshift_batch_norm_backward_apply};
  int (*const shift_calls[])(const normshift_shift*) = {normshift_shift_forward, normshift_shift_backward};
  const normshift_norm norm = {.dtype = NORMSHIFT_F32};
  const normshift_shift shift = {.dtype = NORMSHIFT_F32};

  /* A tensor of rank 0 is an invalid argument, whose code is 1. */
  int faults = normshift_workspace_bytes(&norm) != 0;
  for (size_t i = 0; i < sizeof norm_calls / sizeof *norm_calls; ++i) faults += norm_calls[i](&norm) != 1;
  for (size_t i = 0; i < sizeof shift_calls / sizeof *shift_calls; ++i) faults += shift_calls[i](&shift) != 1;
  return faults + (strstr(normshift_last_error(), "rank") == NULL);
}
