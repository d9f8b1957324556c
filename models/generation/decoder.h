/* decoder.h: the parts of a generator, as a loader gathers them. Private to models/.
 *
 * The program takes some consecutive tokens of one sequence. It stores their keys and values in the
 * cache, and gives the FP32 logits [1,R,vocabulary] of R of them. S, P and R may be 0. */
#pragma once

#include "graph/compiler/program.h"
#include "models/generation/request.h"
#include "models/model.h"
#include "text/tokenizer/detokenizer.h"

/* The program's inputs, in order. All but the cache are INT32. kernels/ops.h defines the cache. */
enum decoder_input {
    DECODER_IDS,       /* [1,S] */
    DECODER_POSITIONS, /* [1,S] */
    DECODER_SLOTS,     /* [1,S] */
    DECODER_PAGES,     /* [P] */
    DECODER_ROWS,      /* [R]: which of the tokens get logits */
    DECODER_IS_LONG,   /* [1,1]: 1 if the sequence has more than `short_tokens`, else 0 */
    DECODER_CACHE,     /* the state, whose first dimension is a symbol */
    DECODER_INPUT_COUNT,
};

/* A zeroed struct is empty. */
struct decoder_parts {
    struct arena arena;
    struct program *program;
    struct tokenizer *tokenizer;
    struct detokenizer *detokenizer;
    struct chat_template *chat_template; /* may be NULL */

    int64_t context_tokens; /* as many positions as the model has */

    /* If not 0: a longer sequence turns all of its keys by other angles, as with LongRoPE. */
    int64_t short_tokens;

    const int32_t *end_ids; /* in the arena */
    size_t end_count;
    struct sampling sampling; /* what the model's files ask for, with none left unset */
};

void decoder_parts_fini(struct decoder_parts *parts);

/* Takes all that the parts hold, if it succeeds. */
MUST_CHECK enum status model_from_decoder(const char *name, struct decoder_parts *parts,
                                          const struct model_config *config, struct model **out,
                                          struct error *err);
