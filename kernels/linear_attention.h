/* linear_attention.h: attention whose past is one matrix for each head, which each token updates.
 *
 * linear_attention(q [B,T,H,G,D], k [B,T,H,D], v [B,T,H,E], state [B,H,D,E], decay [B,T,H,D]?,
 *                  rate [B,T,H]?) -> y [B,T,H,G,E], state [B,H,D,E]
 *
 * For each token in turn, with S a head's state: row i of S is multiplied by decay[i]; u is v, or
 * with a rate, rate * (v - k @ S); S gains the outer product of k and u; and y is q @ S. There are
 * no attributes, and one float type for all. */
#pragma once

#include "kernels/kernel.h"

/* For a driver: computes columns [begin, end) of the B * H * E that the states have in all. */
void linear_attention_columns(const struct call *call, int64_t begin, int64_t end);
