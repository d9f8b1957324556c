/* text_draft.h: the parts of a text model, as a loader gathers them. Private to models/.
 *
 * The program computes one text. Its output is FP32 [1,width], and it may take, as INT64 or INT32:
 * input_ids, token_type_ids, attention_mask and position_ids, all [1,S], and the scalar
 * prompt_tokens. */
#pragma once

#include "graph/program.h"
#include "models/text_model.h"

#define ONNX_ADVICE "export it to ONNX, and serve a folder with model.onnx and its tokenizer"
#define PICKLE_ADVICE                                                                          \
    "pickle weights can run code, so they are never read: load the model in Python, and save " \
    "it again with save_pretrained(), which writes safetensors"

/* A zeroed struct is empty. */
struct text_draft {
    struct text_info info;
    struct arena arena; /* holds the info's lists and strings */
    struct program *program;
};

void text_draft_fini(struct text_draft *draft);

/* Takes all that the draft holds, if it succeeds. */
MUST_CHECK enum status model_from_text_draft(const char *name, struct text_draft *draft,
                                             const struct model_config *config, struct model **out,
                                             struct error *err);

/* NULL if there is none of that name. */
const struct prompt *text_find_prompt(const struct text_info *info, const char *name);
