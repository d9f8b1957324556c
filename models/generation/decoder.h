/* decoder.h: the parts of a generator, as a loader gathers them. Private to models/.
 *
 * The program takes some consecutive tokens of one sequence. It stores their keys and values in the
 * cache, and gives the FP32 logits [1,R,vocabulary] of R of them. S, P and R may be 0.
 *
 * An encoder-decoder has a second program, with no outputs. It encodes a source, and stores the
 * keys and values that the decoder's layers will attend to, in pages of the same cache. */
#pragma once

#include "graph/compiler/program.h"
#include "models/generation/model.h"

/* The program's inputs, in order. All but the cache are INT32. kernels/ops.h defines the cache. */
enum decoder_input {
    DECODER_IDS,       /* [1,S] */
    DECODER_POSITIONS, /* [1,S] */
    DECODER_SLOTS,     /* [1,S] */
    DECODER_PAGES,     /* [P] */
    DECODER_ROWS,      /* [R]: which of the tokens get logits */
    DECODER_IS_LONG,   /* [1,1]: 1 if the sequence has more than `short_tokens`, else 0 */
    DECODER_CACHE,     /* the state, whose first dimension is a symbol */

    /* Only after an encoder. */
    DECODER_SOURCE_PAGES, /* [Q] */
    DECODER_SOURCE_ENDS,  /* [1,S]: for each token, the source's last position */
    DECODER_INPUT_COUNT,
};

enum encoder_input {
    ENCODER_SOURCE, /* INT32 ids [1,N], or FP32 features [1,frames,bins] */
    ENCODER_ROWS,   /* [R]: which of the source's positions are stored */
    ENCODER_SLOTS,  /* [1,R] */
    ENCODER_CACHE,
    ENCODER_INPUT_COUNT,
};

struct encoder_parts {
    struct program *program; /* NULL if the model is only a decoder */
    int64_t positions;       /* the most that a source has; features always give that many */
    bool takes_features;

    /* For a source of text. */
    int32_t start_id; /* the decoder's first token */
    enum model_task task;
    const struct task_preset *presets; /* in the arena */
    size_t preset_count;
};

/* A zeroed struct is empty. */
struct decoder_parts {
    struct arena arena;
    struct program *program;
    struct encoder_parts encoder;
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
