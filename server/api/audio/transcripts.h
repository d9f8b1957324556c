/* transcripts.h: the forms in which OpenAI's API gives a transcript. */
#pragma once

#include "base/buffer.h"
#include "models/speech/model.h"

struct transcript_format {
    const char *name, *content_type;
    bool has_segments;
    void (*write)(struct buffer *out, const struct transcript *transcript, bool is_translation);
};

/* The first is the default, and a zeroed one ends them. */
extern const struct transcript_format transcript_formats[];
