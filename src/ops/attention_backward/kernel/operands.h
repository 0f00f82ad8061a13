// The backward pass's operands, dressed as forward problems so that the forward's panels take them.
#pragma once

#include "ops/attention_backward/kernel/key_product.h"

SOFTLANE_BEGIN_ISA

// The problem whose scores are Q K^T, and whose weighted "values" are dS K. It leaves the soft cap
// out, because the capped scores are needed before the other options are added.
inline AttentionProblem query_side(AttentionProblem problem) {
  problem.v = problem.k;
  problem.value_dim = problem.dim;
  problem.softcap = 0;
  return problem;
}

// The problem whose scores are `rows` V^T.
inline AttentionProblem value_side(AttentionProblem problem, const Tensor& rows) {
  problem.q = rows;
  problem.k = problem.v;
  problem.dim = std::exchange(problem.value_dim, 0);
  problem.scale = 1;
  return problem;
}

struct BackwardMemory {
  Scratch query_side;
  Scratch value_side;  // with a spare panel, for the forward's output
  float* weights;      // P, for a chunk's panels and one block
  float* grad_scores;  // dP, then dS
  float* q_rows;
  float* grad_out_rows;

  BackwardMemory(const AttentionProblem& queries, const AttentionProblem& values, int rows,
                 Arena& arena)
      : query_side(queries, rows, arena),
        value_side(values, rows + kPanelRows, arena),
        weights(arena.take<float>(kChunkRows * kBlockKeys)),
        grad_scores(arena.take<float>(kChunkRows * kBlockKeys)),
        q_rows(arena.take<float>(round_up(rows, kChunkRows) * row_stride(queries.dim))),
        grad_out_rows(arena.take<float>(round_up(rows, kChunkRows) * row_stride(values.dim))) {}
};

struct BackwardPanel {
  QueryLanes queries;   // its scores become P, and its outputs sum dQ
  QueryLanes grad_out;  // its scores become dS
  alignas(kCacheLine) float lse[kPanelRows];
  alignas(kCacheLine) float correction[kPanelRows];  // a factor for the weights; mostly 1
  alignas(kCacheLine) float mean[kPanelRows];        // of dP under P, which is dO . O
};

SOFTLANE_END_ISA
