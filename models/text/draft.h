/* draft.h: the parts of a text model, as a loader gathers them. Private to models/.
 *
 * The program computes one text. Its first output is FP32: [1,width], or [1,N,width] if it has a
 * row for each of N tokens. stages/feeds.h lists the inputs that it may take. */
#pragma once

#include "base/macros.h"
#include "graph/compiler/program.h"
#include "models/text/model.h"

#define ONNX_ADVICE "export it to ONNX, and serve a folder with model.onnx and its tokenizer"
#define PICKLE_ADVICE                                                                          \
    "pickle weights can run code, so they are never read: load the model in Python, and save " \
    "it again with save_pretrained(), which writes safetensors"

/* What a vector is divided by at the least when it is normalized, as in PyTorch. */
#define SHORTEST_LENGTH 1e-12

/* In the shape of a form's output, for the model's own width. */
#define MODEL_WIDTH (-2)
#define TOKEN_WIDTH (-3) /* likewise, for that of a token's vector */

/* How one kind of text model is served. Each stands beside its stages, and model.c lists them by
 * `enum text_kind`. */
struct text_form {
    enum model_task task;
    const struct stage *stages;
    const struct port *inputs, *outputs;
    size_t input_count, output_count;

    /* Optional: those of the info's other two models. The first needs a `token_width`. */
    const struct text_form *token_embedder, *reranker;
};

#define FORM_OUTPUTS(ports) .outputs = (ports), .output_count = COUNT_OF(ports)

struct sparse_parts {
    int64_t max_active_dimensions; /* only so many of the largest elements stay; 0 is no limit */

    /* If queries skip the network: a query's vector is the weight of each token that it has. */
    struct tokenizer *query_tokenizer;
    const float *query_weights;
};

struct multi_vector_parts {
    size_t query_tokens; /* a query's limit; the info has that of a document */

    /* A shorter query is filled up to `length` with one token. Those give vectors like any other,
     * but in most models no token attends to them. */
    struct query_expansion {
        size_t length;
        int32_t id;
        bool is_attended;
    } expansion;

    /* By id: whether that token's vector is dropped. Both are NULL if none ever is. */
    bool *skips_in_queries, *skips_in_documents;

    bool averages; /* a score is the mean over the query's tokens, and not their sum */
};

/* A zeroed struct is empty. */
struct text_draft {
    struct text_info info;
    struct arena arena; /* holds the info's lists and strings */
    struct program *program;
    int64_t first_position; /* what position_ids count from */
    size_t token_output;    /* the program's output with the tokens' vectors, if it has them */
    size_t mask_output;     /* likewise with the logits of its masks; 0 if it has none */
    bool takes_empty_texts; /* those with no tokens at all */

    struct sparse_parts sparse;
    struct multi_vector_parts multi_vector;
};

void text_draft_fini(struct text_draft *draft);

/* Takes all that the draft holds, if it succeeds. */
MUST_CHECK enum status model_from_text_draft(const char *name, struct text_draft *draft,
                                             const struct model_config *config, struct model **out,
                                             struct error *err);
