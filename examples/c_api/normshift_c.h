/* A plain C interface to normshift, with the element type, layout and activation chosen at run time.
 *
 * Zero a struct, fill in what the call needs, and pass it. Fields mean what they do in the C++ headers, and a call
 * ignores those that it has no use for. Every call returns 0 on success; otherwise see normshift_last_error. */
#ifndef NORMSHIFT_C_H
#define NORMSHIFT_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NORMSHIFT_C_API __attribute__((visibility("default")))

enum { NORMSHIFT_F16, NORMSHIFT_BF16, NORMSHIFT_F32, NORMSHIFT_F64 };
enum {
  NORMSHIFT_IDENTITY,
  NORMSHIFT_RELU,
  NORMSHIFT_LEAKY_RELU,
  NORMSHIFT_RELU6,
  NORMSHIFT_SILU,
  NORMSHIFT_GELU,
  NORMSHIFT_GELU_TANH,
  NORMSHIFT_HARDSWISH,
  NORMSHIFT_MISH
};
enum { NORMSHIFT_SHIFTNET, NORMSHIFT_TEMPORAL, NORMSHIFT_AXIAL, NORMSHIFT_FOUR_WAY };

/* NOLINTBEGIN(modernize-use-using): this is C. */
/* Axes are N, C, then spatial. The strides, in elements, are the layout. */
typedef struct {
  void* data;
  int32_t rank;
  int64_t sizes[5];
  int64_t strides[5];
} normshift_tensor;

typedef struct {
  int32_t dtype;
  int32_t float_parameters; /* Whether gamma, beta and their gradients are float rather than of `dtype`. */
  int32_t activation;
  int32_t frozen_statistics; /* For backward. */
  normshift_tensor x, y, dy, dx;
  normshift_tensor residual, dresidual; /* The residual joins before the activation. */
  int64_t groups;
  double epsilon;
  double momentum;
  void *gamma, *beta, *dgamma, *dbeta;
  void *mean, *rstd, *running_mean, *running_var; /* float, or double for NORMSHIFT_F64. */
  void* moments; /* For the split phases: [parts, C, 3]. Merging leaves the whole in the first part. */
  void* sums;    /* [C, 2] */
  int64_t parts;
  void* workspace;
  size_t workspace_bytes;
  void* stream;
} normshift_norm;

typedef struct {
  int32_t dtype;
  int32_t pattern;
  int64_t size; /* The kernel size, the shift size or the divisor. */
  int64_t dilation;
  int64_t axis;
  normshift_tensor source, target; /* x and y, or dy and dx. */
  void* stream;
} normshift_shift;
/* NOLINTEND(modernize-use-using) */

/* The message of this thread's last failure. */
NORMSHIFT_C_API const char* normshift_last_error(void);

/* Enough for forward and backward. Reads `dtype`, the sizes of `x`, and `groups`, which is 0 for batch norm. */
NORMSHIFT_C_API size_t normshift_workspace_bytes(const normshift_norm* args);

NORMSHIFT_C_API int normshift_group_norm_forward(const normshift_norm* args);
NORMSHIFT_C_API int normshift_group_norm_backward(const normshift_norm* args);

NORMSHIFT_C_API int normshift_batch_norm_forward(const normshift_norm* args);
NORMSHIFT_C_API int normshift_batch_norm_inference(const normshift_norm* args);
NORMSHIFT_C_API int normshift_batch_norm_backward(const normshift_norm* args);

NORMSHIFT_C_API int normshift_batch_norm_moments(const normshift_norm* args);
NORMSHIFT_C_API int normshift_batch_norm_merge(const normshift_norm* args);
NORMSHIFT_C_API int normshift_batch_norm_apply(const normshift_norm* args);
NORMSHIFT_C_API int normshift_batch_norm_backward_reduce(const normshift_norm* args);
NORMSHIFT_C_API int normshift_batch_norm_backward_apply(const normshift_norm* args);

NORMSHIFT_C_API int normshift_shift_forward(const normshift_shift* args);
NORMSHIFT_C_API int normshift_shift_backward(const normshift_shift* args);

#ifdef __cplusplus
}
#endif
#endif
