/* Softmax and log-softmax along one axis, and their derivatives. */
#ifndef SOFTLANE_SOFTMAX_H
#define SOFTLANE_SOFTMAX_H

#include "softlane/base.h"

#define SOFTLANE_MAX_SOFTMAX_WIDTH (INT64_C(1) << 24)
#define SOFTLANE_MAX_JACOBIAN_WIDTH 4096

/* out = softmax(scale * x + mask). A hidden element gets 0 (log: -inf) whatever x holds there,
 * and so does a whole row with nothing visible. */
typedef struct softlane_softmax_args {
  size_t struct_size;
  softlane_tensor x;   /* float, or F64 on every ISA. With no axes, it is one row of one */
  softlane_tensor out; /* float, x's shape; may be x itself */
  softlane_tensor
      mask; /* optional, broadcast to x. Bool: true is visible. Else added: -inf hides */
  int32_t mask_true_hides; /* a bool mask has the opposite sense */
  int32_t log;             /* log-softmax */
  int32_t axis;            /* default: the last. Negative counts from the end */
  int32_t has_axis;        /* set it to make an axis of 0 count */
  float scale;             /* default: 1 */
  int32_t has_scale;       /* set it to make a scale of 0 count */
} softlane_softmax_args;

SOFTLANE_API softlane_status softlane_softmax(const softlane_softmax_args* args,
                                              const softlane_context* context);
SOFTLANE_API softlane_status softlane_softmax_workspace_size(const softlane_softmax_args* args,
                                                             const softlane_context* context,
                                                             size_t* bytes);

/* The gradient with respect to x. It is 0 at hidden elements, whatever grad_out holds there. */
typedef struct softlane_softmax_backward_args {
  size_t struct_size;
  const softlane_softmax_args* forward; /* the forward call, with its result in `out`; x unused */
  softlane_tensor grad_out;             /* float, out's shape */
  softlane_tensor grad_x;               /* float, out's shape; may be grad_out itself */
} softlane_softmax_backward_args;

SOFTLANE_API softlane_status softlane_softmax_backward(const softlane_softmax_backward_args* args,
                                                       const softlane_context* context);
SOFTLANE_API softlane_status softlane_softmax_backward_workspace_size(
    const softlane_softmax_backward_args* args, const softlane_context* context, size_t* bytes);

/* out = diag(y) - y y^T for each row y of a softmax's result. */
typedef struct softlane_softmax_jacobian_args {
  size_t struct_size;
  softlane_tensor y;   /* float [..., width] */
  softlane_tensor out; /* float [..., width, width] */
} softlane_softmax_jacobian_args;

SOFTLANE_API softlane_status softlane_softmax_jacobian(const softlane_softmax_jacobian_args* args,
                                                       const softlane_context* context);
SOFTLANE_API softlane_status softlane_softmax_jacobian_workspace_size(
    const softlane_softmax_jacobian_args* args, const softlane_context* context, size_t* bytes);

#endif
