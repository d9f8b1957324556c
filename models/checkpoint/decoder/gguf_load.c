/* gguf_load.c: turns a GGUF file into a generator, with the file's own tokenizer and template. */
#include "base/log.h"
#include "models/checkpoint/decoder/generator.h"
#include "text/tokenizer/gguf.h"

static struct text token_text(const struct generator_draft *draft, const char *role)
{
    int32_t id = gguf_token_id(draft, role);
    return id < 0 ? (struct text){0} : detokenizer_bytes(draft->parts.detokenizer, id);
}

static enum status read_template(struct generator_draft *draft, struct error *err)
{
    const struct gguf *gguf = draft->weights.gguf;
    struct chat_template_sources sources = {.bos_token = token_text(draft, "bos"),
                                            .eos_token = token_text(draft, "eos")};
    TRY(gguf_string(gguf, "tokenizer.chat_template", &sources.usual, err));
    TRY(gguf_string(gguf, "tokenizer.chat_template.tool_use", &sources.tool_use, err));
    if (!sources.usual.bytes && !sources.tool_use.bytes)
        return ST_OK;
    return chat_template_create(&sources, &draft->parts.chat_template, err);
}

static enum status read_file(struct generator_draft *draft, const char *path, struct error *err)
{
    struct decoder_parts *parts = &draft->parts;
    TRY(gguf_open(path, &draft->weights.gguf, err));
    spec_from_gguf(draft->graph, &draft->weights, &draft->spec);
    TRY(graph_status(draft->graph, err));

    TRY(tokenizer_load_gguf(draft->weights.gguf, &parts->tokenizer, err));
    TRY(detokenizer_create(parts->tokenizer, &parts->detokenizer, err));
    TRY(read_template(draft, err));
    chat_template_set_markers(parts->chat_template, parts->tokenizer);
    defaults_from_gguf(draft);
    return graph_status(draft->graph, err);
}

enum status model_load_gguf(const char *name, const char *path, const struct model_config *config,
                            struct model **out, struct error *err)
{
    struct matrix_store matrices = {.precision = config->precision};
    struct generator_draft draft;
    enum status status = generator_draft_init(&draft, &matrices, err);
    if (status == ST_OK)
        status = read_file(&draft, path, err);
    if (status == ST_OK)
        status = generator_draft_finish(&draft, name, config, out, err);

    if (status == ST_OK && matrices.keeps_quantized && config->precision != PRECISION_AUTO)
        log_info(
            "model '%s' is quantized already, and --precision leaves those matrices as they are",
            name);
    settings_close(&draft.spec.settings);
    generator_draft_fini(&draft);
    matrix_store_fini(&matrices);
    return status;
}
