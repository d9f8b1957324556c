/* tokenizer.h: turns text into token ids, exactly as Hugging Face's `tokenizers` library does.
 *
 * Threads: any number of threads may use a loaded tokenizer at once. Encoding
 * computes, so it belongs off the event loop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/status.h"
#include "base/text.h"

struct tokenizer;

/* The bytes [begin, end) of a text. */
struct text_range {
    uint32_t begin, end;
};

enum truncation_side {
    TRUNCATE_RIGHT, /* drops the end of a text */
    TRUNCATE_LEFT,
};

/* What a tokenizer's files say about its use. Encoding applies none of it unless it is asked to. */
struct tokenizer_traits {
    size_t max_tokens; /* model_max_length; SIZE_MAX if there is no limit, 0 if it is below 1 */
    enum truncation_side truncation_side;
    bool gives_token_types; /* transformers' tokenizer returns token_type_ids */
    bool has_chat_template; /* in tokenizer_config.json or in a .jinja file beside it */
    bool cleans_up_spaces;  /* before punctuation, when it decodes */
    bool marks_subwords;    /* a token that continues a word has a prefix, such as "##" */

    /* The tokens with these roles. Each is -1 if there is none. */
    int32_t unknown_id, classifier_id, mask_id, padding_id;
};

/* What was read of a first text, so that pairing it with many others reads it once. Zeroed but for
 * the arena, it is empty. It serves one tokenizer and one set of options, and knows a text by its
 * address, so the texts must stay where they are. */
struct encode_memo {
    struct arena *arena;
    struct text text;
    size_t read_bytes, token_count, kept_count;
    struct token *kept; /* room for max_tokens */
};

struct encode_request {
    struct text first;
    struct text second; /* the other text of a pair; `bytes` is NULL if there is none */
    bool add_special_tokens;
    bool lowercase; /* as sentence-transformers' do_lower_case */
    bool want_offsets;

    /* Counts the special tokens too; 0 is no limit. A pair is cut longest first. The truncation
     * and padding settings in the tokenizer's own files are never applied. */
    size_t max_tokens;
    size_t max_second_tokens; /* the second text is cut to this many first; 0 is no limit */
    enum truncation_side side;

    struct encode_memo *memo; /* optional, and only with max_tokens */

    /* The parts of the first text that somebody else wrote, in order and apart. The spelling of a
     * special token or another marker that overlaps one is ordinary text. */
    const struct text_range *literals;
    size_t literal_count;
};

/* The tokens [begin, end) of an encoding. */
struct token_run {
    size_t begin, end;
};

/* Arrays of `count` elements, in the caller's arena. */
struct encoding {
    size_t count;
    int32_t *ids;
    int32_t *type_ids;
    bool *special;              /* put there by add_special_tokens, and so not from either text */
    struct text_range *offsets; /* in the token's own text, {0, 0} if special; NULL unless wanted */
    bool *starts_word;         /* as the pre-tokenizer has split the text; comes with the offsets */
    struct token_run texts[2]; /* the first and the second */
    bool truncated;
};

/* Reads the folder's tokenizer.json, else its vocab.txt, else its vocab.json and merges.txt, with
 * the options that transformers takes from the files beside them. ST_NOT_FOUND if the folder has
 * no tokenizer, and ST_UNSUPPORTED for a component or an option that we lack. */
MUST_CHECK enum status tokenizer_load(const char *folder, struct tokenizer **tokenizer,
                                      struct error *err);

/* Likewise, with more special tokens, as after transformers' add_special_tokens(). */
MUST_CHECK enum status tokenizer_load_with(const char *folder, const struct text *special_tokens,
                                           size_t count, struct tokenizer **tokenizer,
                                           struct error *err);

/* Makes markers of the added tokens that give a chat its structure without being special, such as
 * "</tool_response>": those in brackets that the template's source spells, and all like "<|user|>",
 * which it may put together. Only `literals` are affected. Call it before the tokenizer is shared.
 */
void tokenizer_add_markers(struct tokenizer *tokenizer, struct text template_source);

/* Accepts NULL. */
void tokenizer_destroy(struct tokenizer *tokenizer);

/* Valid as long as the tokenizer. */
const struct tokenizer_traits *tokenizer_traits(const struct tokenizer *tokenizer);

/* One more than the largest id that an encoding can hold, added tokens included. */
size_t tokenizer_vocabulary_size(const struct tokenizer *tokenizer);

/* Whether it is among transformers' all_special_ids: the token has a role, such as the unknown
 * token's, or is listed as an extra one. Being marked "special" in tokenizer.json is not enough. */
bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id);

/* A token as the vocabulary spells it ("##ing", "Ġthe"), valid as long as the tokenizer. `bytes`
 * is NULL if no token has this id. */
struct text tokenizer_token_text(const struct tokenizer *tokenizer, int32_t id);

/* The id of the token that is spelled so, or -1. */
int32_t tokenizer_find_token(const struct tokenizer *tokenizer, struct text spelling);

/* The encoding goes into `arena`. Working memory is charged to that arena's quota, and freed before
 * the call returns. Invalid UTF-8 is ST_INVALID and names the byte offset, as is a max_tokens that
 * the special tokens alone exceed. */
MUST_CHECK enum status tokenizer_encode(const struct tokenizer *tokenizer,
                                        const struct encode_request *request, struct arena *arena,
                                        struct encoding *encoding, struct error *err);

/* The same in steps, for a caller that has to take turns: create, read until it is done, finish.
 *
 * The encoder lies in `arena`, and copies the request but not its texts. If creating it succeeds,
 * end with encoder_fini(), which frees its working memory. */
struct encoder;

MUST_CHECK enum status encoder_create(const struct tokenizer *tokenizer,
                                      const struct encode_request *request, struct arena *arena,
                                      struct encoder **out, struct error *err);
void encoder_fini(struct encoder *encoder);

/* Does about as much work as that many bytes of text take, even where the text cannot be cut. */
MUST_CHECK enum status encoder_read(struct encoder *encoder, size_t size_bytes, bool *is_done,
                                    struct error *err);
MUST_CHECK enum status encoder_finish(struct encoder *encoder, struct arena *arena,
                                      struct encoding *encoding, struct error *err);
