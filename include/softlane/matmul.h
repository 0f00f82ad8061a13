/* The matrix product. A row's bits do not depend on the other rows, or on whether b is packed. */
#ifndef SOFTLANE_MATMUL_H
#define SOFTLANE_MATMUL_H

#include "softlane/base.h"

/* A copy of a right-hand matrix in the order that the kernels read. Threads may share one. */
typedef struct softlane_packed_matrix softlane_packed_matrix;

/* b is float [inner, columns]; it may be freed afterwards. */
SOFTLANE_API softlane_status softlane_packed_matrix_create(const softlane_tensor* b,
                                                           const softlane_context* context,
                                                           softlane_packed_matrix** packed);
SOFTLANE_API void softlane_packed_matrix_destroy(softlane_packed_matrix* packed);

/* out = a b + bias. To transpose a matrix, swap its two sizes and its two strides. */
typedef struct softlane_matmul_args {
  size_t struct_size;
  softlane_tensor a;                      /* float [..., inner] */
  softlane_tensor b;                      /* float [inner, columns] */
  const softlane_packed_matrix* packed_b; /* instead of b */
  softlane_tensor bias;                   /* optional, float [columns] */
  softlane_tensor out;                    /* float [..., columns] */
} softlane_matmul_args;

SOFTLANE_API softlane_status softlane_matmul(const softlane_matmul_args* args,
                                             const softlane_context* context);
SOFTLANE_API softlane_status softlane_matmul_workspace_size(const softlane_matmul_args* args,
                                                            const softlane_context* context,
                                                            size_t* bytes);

#endif
