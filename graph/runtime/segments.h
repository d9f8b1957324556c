/* segments.h: the steps that start a segment; see graph/ir/late.h. Private to the runner. */
#pragma once

#include "graph/runtime/batch.h"

/* Before the first step of a plan that has several segments. */
void segments_begin(struct batch *batch);

/* For a piece whose symbols of that segment have their values: works out the other dims, checks the
 * guards and the limits, and allocates the outputs. Adds its memory to `batch_bytes`.
 * ST_WOULD_BLOCK: it has no room beside the batch's other pieces, and may have alone. */
MUST_CHECK enum status segment_admit(const struct plan *plan, const struct segment *segment,
                                     struct piece *piece, int64_t *batch_bytes, struct error *err);

/* Admits each piece to the step's segment, and lays out its slots. A piece that fails, or has
 * failed, takes no room in them. */
MUST_CHECK enum status segment_enter(struct batch *batch, const struct step *step,
                                     struct error *err);

MUST_CHECK enum status run_resolve(struct batch *batch, const struct step *step, struct error *err);

/* calls.c */
MUST_CHECK enum status run_call(struct batch *batch, const struct step *step, struct error *err);

/* runner.c: runs a batch that has its plan, and whose pieces are admitted to its first segment. */
MUST_CHECK enum status run_planned_batch(struct batch *batch, struct error *err);
