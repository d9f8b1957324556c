/* draft.h: the parts of a text model, as a loader gathers them. Private to models/.
 *
 * The program computes one text. Its first output is FP32: [1,width], or [1,N,width] if it has a
 * row for each of N tokens. stages/feeds.h lists the inputs that it may take. */
#pragma once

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

/* How one kind of text model is served. Each stands beside its stages, and model.c lists them by
 * `enum text_kind`. */
struct text_form {
    enum model_task task;
    const struct stage *stages;
    const struct port *inputs, *outputs;
    size_t input_count, output_count;
};

/* A zeroed struct is empty. */
struct text_draft {
    struct text_info info;
    struct arena arena; /* holds the info's lists and strings */
    struct program *program;
    int64_t first_position; /* what position_ids count from */
};

void text_draft_fini(struct text_draft *draft);

/* Takes all that the draft holds, if it succeeds. */
MUST_CHECK enum status model_from_text_draft(const char *name, struct text_draft *draft,
                                             const struct model_config *config, struct model **out,
                                             struct error *err);
