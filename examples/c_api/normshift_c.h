/* A plain C interface to normshift, with the element type, layout and activation chosen at run time. NVRTC compiles
 * each kernel when it is first needed.
 *
 * Start from normshift_default_norm() or a zeroed struct, fill in what the call needs, and pass it. Fields mean what
 * they do in the C++ headers, and a call ignores those that it has no use for. Every call returns 0 on success;
 * otherwise see normshift_last_error.
 *
 * normshift_norm and normshift_shift never change. All else is in the structs of extras, which may be left out, and in
 * which 0 is always the default. They begin with their own size, so that they can grow. */
#ifndef NORMSHIFT_C_H
#define NORMSHIFT_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32) && defined(normshift_c_EXPORTS)
#define NORMSHIFT_C_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define NORMSHIFT_C_API __attribute__((visibility("default")))
#else
#define NORMSHIFT_C_API
#endif

/* An epsilon or a momentum of 0 that is meant. A plain 0 is what a zeroed struct has, so a call that reads it refuses.
 */
#define NORMSHIFT_ZERO (-0.0)

enum { NORMSHIFT_F16, NORMSHIFT_BF16, NORMSHIFT_F32, NORMSHIFT_F64 };
enum { NORMSHIFT_AS_X, NORMSHIFT_TO_F16, NORMSHIFT_TO_BF16, NORMSHIFT_TO_F32, NORMSHIFT_TO_E4M3, NORMSHIFT_TO_E5M2 };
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
enum { NORMSHIFT_SHIFTNET, NORMSHIFT_TEMPORAL, NORMSHIFT_AXIAL, NORMSHIFT_FOUR_WAY, NORMSHIFT_OFFSET_TABLE };
enum { NORMSHIFT_ZEROS, NORMSHIFT_REPLICATE, NORMSHIFT_REFLECT };
enum { NORMSHIFT_AUTOMATIC, NORMSHIFT_TWO_KERNELS, NORMSHIFT_BLOCK, NORMSHIFT_CLUSTER, NORMSHIFT_GRID };
enum {
  NORMSHIFT_GROUP_NORM_FORWARD,
  NORMSHIFT_GROUP_NORM_BACKWARD,
  NORMSHIFT_GROUP_NORM_MOMENTS,
  NORMSHIFT_GROUP_NORM_MERGE,
  NORMSHIFT_GROUP_NORM_APPLY,
  NORMSHIFT_GROUP_NORM_BACKWARD_REDUCE,
  NORMSHIFT_GROUP_NORM_BACKWARD_APPLY,
  NORMSHIFT_BATCH_NORM_FORWARD,
  NORMSHIFT_BATCH_NORM_BACKWARD,
  NORMSHIFT_BATCH_NORM_MOMENTS,
  NORMSHIFT_BATCH_NORM_MERGE,
  NORMSHIFT_BATCH_NORM_APPLY,
  NORMSHIFT_BATCH_NORM_BACKWARD_REDUCE,
  NORMSHIFT_BATCH_NORM_BACKWARD_APPLY,
  NORMSHIFT_BATCH_NORM_INFERENCE,
  NORMSHIFT_VARIANCE_FROM_RSTD /* From `rstd` to `running_var`, for the channels of `x`. */
};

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
  normshift_tensor residual, dresidual; /* The residual joins before the activation, unless the extras say otherwise. */
  int64_t groups;
  double epsilon;
  double momentum;
  void *gamma, *beta, *dgamma, *dbeta;
  void *mean, *rstd, *running_mean, *running_var; /* float, or double for NORMSHIFT_F64. */
  void* moments; /* For the split phases: [parts, S, 3], with S = C or N * G. Merging leaves the whole in the first
                    part. */
  void* sums;    /* [S, 2] */
  int64_t parts;
  void* workspace;
  size_t workspace_bytes;
  void* stream;
} normshift_norm;

typedef struct {
  int32_t dtype;
  int32_t pattern;
  int64_t size; /* The kernel size, the shift size, the divisor or a table's reach. */
  int64_t dilation;
  int64_t axis;
  normshift_tensor source, target; /* x and y, or dy and dx. */
  void* stream;
} normshift_shift;

/* [N, C], of `dtype`. */
typedef struct {
  void* data;
  int64_t row_stride;
} normshift_matrix;

typedef struct {
  int32_t schedule;
  int32_t tuned;
  int32_t variants;
  size_t workspace_bytes;
  char text[256];
} normshift_report;

typedef struct {
  size_t size; /* sizeof(normshift_norm_extras) */
  normshift_matrix bias, scale, shift, dbias, dscale, dshift;
  void* relu_mask;              /* With it, backward needs no `residual`. */
  const double* negative_slope; /* Of leaky ReLU, in host memory. Null for 0.01. */
  const double* gradient_scale; /* In host memory. Null for 1. */
  void* merged;                 /* [S, 3]. Null for the first part of `moments`. */
  normshift_report* report;     /* In host memory. */
  int32_t residual_after_activation;
  int32_t unbiased_variance;           /* Group norm's, for rstd and its moving statistics. */
  int32_t population_running_variance; /* Batch norm's, as in ONNX. */
  int32_t frozen_forward;              /* Group norm normalises with its moving statistics as they are. */
  int32_t accumulate;
  int32_t sum_parts; /* `sums` is [sum_parts, S, 2]. 0 for one. */
  int32_t schedule;
  int32_t forbid_grid_barrier;
  int32_t reserved_sms;
  int32_t plan_variant;
  int32_t batch_invariant;
  int32_t sample_axes;
  normshift_tensor skip, sum, dy2, dsum;
  int64_t pad_before[3], pad_after[3];
  int32_t padding_mode;
  int32_t keep_mean;    /* RMS norm. */
  int32_t least_length; /* Divides by the larger of the vector's length and epsilon. Backward then reads epsilon too. */
  int32_t prepare_only; /* Compiles and loads the call's kernels, and launches nothing. */
  int32_t constant_shapes; /* Compiles a kernel for these very sizes and strides. */
  int32_t tune;            /* Times the plans of a call that has not been tuned yet, and keeps the fastest. */
  normshift_tensor cache, next_cache; /* Backward reads only the sizes of `cache`. */
  normshift_tensor x2, dx2;
  normshift_tensor scale_map, shift_map, dscale_map, dshift_map;
  int32_t scale_map_plus_one;
  int32_t y_format;            /* With any but NORMSHIFT_AS_X, `y` is C++'s `converted_y`. */
  const double* y_scale;       /* In host memory. Null for 1. */
  const float* y_device_scale; /* Null for 1. */
  float* amax;

  normshift_matrix plane_mean;
  int32_t dy_format; /* With any but NORMSHIFT_AS_X, `dy` is C++'s `converted_dy`. */
  int32_t no_norm;   /* Group norm does all else, with a mean of 0 and an rstd of 1. */
  /* By spatial axis, how many times each element of these inputs is repeated. 0 counts as 1. */
  int32_t x_upsampling[3], skip_upsampling[3], residual_upsampling[3], scale_map_upsampling[3], shift_map_upsampling[3];
} normshift_norm_extras;

typedef struct {
  size_t size;            /* sizeof(normshift_shift_extras) */
  const int32_t* offsets; /* For NORMSHIFT_OFFSET_TABLE: [C, spatial axes], in device memory. */
  normshift_tensor x;     /* For the backward of an activation. */
  const double* negative_slope;
  int32_t activation;
  int32_t prepare_only;

  /* A norm for forward to apply before the activation. */
  const void *mean, *rstd, *variance, *gamma, *beta;
  int64_t groups;        /* 0 for batch norm. */
  const double* epsilon; /* In host memory. Null for 1e-5. */
  int32_t float_parameters;
} normshift_shift_extras;
/* NOLINTEND(modernize-use-using) */

/* All 0, but for an epsilon of 1e-5 and a momentum of 0.1, as in C++. */
NORMSHIFT_C_API normshift_norm normshift_default_norm(void);

/* Turns the structs of a forward call into those of its backward, which then lack only dy and the gradients. `call` is
 * the forward's, and `extras` may be null. An input that y has replaced is left null, and so is x after a skip whose
 * sum was not kept. */
NORMSHIFT_C_API int normshift_make_backward(int32_t call, normshift_norm* args, normshift_norm_extras* extras);

/* The message of this thread's last failure. */
NORMSHIFT_C_API const char* normshift_last_error(void);
/* Its cudaError_t, or 0 if the CUDA runtime had no part in it. */
NORMSHIFT_C_API int normshift_last_runtime_code(void);

/* Enough for forward and backward. Reads `dtype`, the sizes of `x`, and `groups`, which is 0 for batch norm. */
NORMSHIFT_C_API size_t normshift_workspace_bytes(const normshift_norm* args);
/* The same for calls with `sample_axes`, `x2`, `x_upsampling` or `no_norm`, which is all that it reads of the extras.
 */
NORMSHIFT_C_API size_t normshift_workspace_bytes_with(const normshift_norm* args, const normshift_norm_extras* extras);

/* Reads `dtype`, and the sizes and strides of `x`. */
NORMSHIFT_C_API size_t normshift_relu_mask_bytes(const normshift_norm* args);

/* Any call, with extras or null. `call` is NORMSHIFT_GROUP_NORM_FORWARD or one of its kin. */
NORMSHIFT_C_API int normshift_run_norm(int32_t call, const normshift_norm* args, const normshift_norm_extras* extras);
NORMSHIFT_C_API int normshift_run_shift(int32_t backward, const normshift_shift* args,
                                        const normshift_shift_extras* extras);

/* The same without extras. */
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
