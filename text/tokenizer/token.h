/* token.h: the tokens of a text, as the stages find them. */
#pragma once

#include "text/tokenizer/scratch.h"

struct token {
    int32_t id;
    struct text_range origin;
    uint32_t leading_spaces, trailing_spaces : 31; /* counted only if offsets are to be trimmed */
    uint32_t continues_word : 1;
};

struct token_list {
    struct scratch_array tokens;
    size_t count;
};

/* Adds a token that has only its id. */
MUST_CHECK static inline enum status token_list_add(struct scratch *scratch,
                                                    struct token_list *list, int32_t id)
{
    TRY(scratch_reserve(scratch, &list->tokens, list->count + 1, sizeof(struct token)));
    ((struct token *)list->tokens.items)[list->count++] = (struct token){.id = id};
    return ST_OK;
}
