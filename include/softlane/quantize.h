/* Converts floats to and from the stored types: ggml's block types, and fp8. */
#ifndef SOFTLANE_QUANTIZE_H
#define SOFTLANE_QUANTIZE_H

#include "softlane/base.h"

/* A block type gets the bytes that ggml's quantize_row_<type>_ref gives. fp8 rounds to nearest
 * even. A NaN or an infinity makes its whole block NaN, and an infinity becomes NaN in F8_E4M3.
 * A finite element that is too large for the type is refused, and nothing is written. */
typedef struct softlane_quantize_args {
  size_t struct_size;
  softlane_tensor x;   /* float, with one axis or more */
  softlane_tensor out; /* a stored type, x's shape */
} softlane_quantize_args;

SOFTLANE_API softlane_status softlane_quantize(const softlane_quantize_args* args,
                                               const softlane_context* context);

/* The way back. An element that is too large for an F16 `out` is refused likewise. */
typedef struct softlane_dequantize_args {
  size_t struct_size;
  softlane_tensor x;   /* a stored type, with one axis or more */
  softlane_tensor out; /* float, x's shape */
} softlane_dequantize_args;

SOFTLANE_API softlane_status softlane_dequantize(const softlane_dequantize_args* args,
                                                 const softlane_context* context);

#endif
