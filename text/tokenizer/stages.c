/* stages.c: every function here that returns JSON gives up its reference, and takes over those that
 * it is passed. NULL, for no memory, passes through json_pack() to the caller. */
#include "text/tokenizer/stages.h"

#include <string.h>

#include "text/tokenizer/pattern.h"

#define SPACE_MARK "\u2581"

/* For a setting that Python tests for truth, so that null is false. */
static bool flag(struct stage_source *source, const char *key, bool fallback)
{
    const json_t *value = json_object_get(source->settings, key);
    if (value && !json_is_boolean(value) && !json_is_null(value))
        source->invalid_key = key;
    return value ? json_is_true(value) : fallback;
}

/* For a setting whose null means the default. */
static bool option(struct stage_source *source, const char *key, bool fallback)
{
    return spec_get(source->settings, key) ? flag(source, key, fallback) : fallback;
}

/* Most classes decode with the step that has respelled the words, where they have one. */
static json_t *stages(json_t *normalizer, json_t *pre_tokenizer, json_t *model)
{
    json_t *decoder = spec_find_step(pre_tokenizer, "pretokenizers", "ByteLevel");
    if (!decoder)
        decoder = spec_find_step(pre_tokenizer, "pretokenizers", "Metaspace");
    return json_pack("{sO?sososo}", "decoder", decoder, "normalizer", normalizer, "pre_tokenizer",
                     pre_tokenizer, "model", model);
}

static json_t *with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

/* Normalizers and pre-tokenizers */

static json_t *step(const char *type)
{
    return json_pack("{ss}", "type", type);
}

/* Leaves out the steps that are JSON's null. */
static json_t *sequence(const char *key, json_t *steps)
{
    for (size_t i = json_array_size(steps); i-- > 0;)
        if (json_is_null(json_array_get(steps, i)))
            json_array_remove(steps, i);
    return with(step("Sequence"), key, steps);
}

static json_t *normalizers(json_t *steps)
{
    return sequence("normalizers", steps);
}

static json_t *pre_tokenizers(json_t *first, json_t *second)
{
    return sequence("pretokenizers", json_pack("[oo]", first, second));
}

static json_t *step_if(bool is_wanted, const char *type)
{
    return is_wanted ? step(type) : json_null();
}

/* `kind` is "String" or "Regex". */
static json_t *replace(const char *kind, const char *pattern, const char *content)
{
    return json_pack("{sss{ss}ss}", "type", "Replace", "pattern", kind, pattern, "content",
                     content);
}

static json_t *split(const char *kind, const char *pattern, const char *behavior)
{
    return json_pack("{sss{ss}ss}", "type", "Split", "pattern", kind, pattern, "behavior",
                     behavior);
}

static json_t *strip_right(void)
{
    return with(step("Strip"), "strip_left", json_false());
}

static json_t *bert_normalizer(struct stage_source *source, bool lowercases)
{
    return json_pack("{sssbsbsb}", "type", "BertNormalizer", "lowercase", lowercases,
                     "strip_accents", option(source, "strip_accents", lowercases),
                     "handle_chinese_chars", option(source, "tokenize_chinese_chars", true));
}

/* SentencePiece's own normalizer if the file has it, and else JSON's null. */
static json_t *charsmap(const struct stage_source *source)
{
    json_t *map =
        spec_find_step(spec_get(source->spec, "normalizer"), "normalizers", "Precompiled");
    return map ? json_incref(map) : json_null();
}

/* As ALBERT's. `spaces` is one more step after those for quotes. */
static json_t *albert_normalizer(const struct stage_source *source, json_t *spaces,
                                 bool keeps_accents, bool lowercases)
{
    return normalizers(
        json_pack("[ooooooo]", replace("String", "``", "\""), replace("String", "''", "\""), spaces,
                  step_if(!keeps_accents, "NFKD"), step_if(!keeps_accents, "StripAccents"),
                  step_if(lowercases, "Lowercase"), charsmap(source)));
}

/* As DeBERTa's. After a charsmap, a run of spaces becomes `space`. */
static json_t *deberta_normalizer(const struct stage_source *source, bool lowercases,
                                  const char *space)
{
    json_t *lowercase = step_if(lowercases, "Lowercase");
    json_t *map = charsmap(source);
    if (json_is_null(map))
        return normalizers(json_pack("[oooo]", lowercase,
                                     replace("Regex", "\\s{2,}|[\\n\\r\\t]", " "), step("NFC"),
                                     strip_right()));
    return normalizers(
        json_pack("[oooo]", lowercase, map, strip_right(), replace("Regex", " {2,}", space)));
}

static json_t *byte_level(bool adds_prefix_space)
{
    return with(step("ByteLevel"), "add_prefix_space", json_boolean(adds_prefix_space));
}

static json_t *metaspace(const char *prepend_scheme)
{
    return json_pack("{ssssss}", "type", "Metaspace", "replacement", SPACE_MARK, "prepend_scheme",
                     prepend_scheme);
}

static json_t *configured_metaspace(struct stage_source *source)
{
    return metaspace(flag(source, "add_prefix_space", true) ? "always" : "never");
}

static json_t *words_then(json_t *second)
{
    return pre_tokenizers(step("WhitespaceSplit"), second);
}

static json_t *sentencepiece_decoder(bool drops_first_space)
{
    json_t *strip =
        json_pack("{sssssi}", "type", "Strip", "content", " ", "start", drops_first_space);
    return sequence("decoders", json_pack("[oooo]", replace("String", SPACE_MARK, " "),
                                          step("ByteFallback"), step("Fuse"), strip));
}

/* Models */

static json_t *vocabulary(const struct stage_source *source)
{
    return spec_get(spec_get(source->spec, "model"), "vocab");
}

static json_t *wordpiece(const struct stage_source *source)
{
    return json_pack("{sssO?ss?}", "type", "WordPiece", "vocab", vocabulary(source), "unk_token",
                     source->unknown_token);
}

static json_t *bpe(const struct stage_source *source, const char *unknown_token)
{
    return json_pack("{sssO?sO?ss?}", "type", "BPE", "vocab", vocabulary(source), "merges",
                     spec_get(spec_get(source->spec, "model"), "merges"), "unk_token",
                     unknown_token);
}

static json_t *stages_with_word_ends(const struct stage_source *source, json_t *normalizer,
                                     json_t *pre_tokenizer)
{
    json_t *model =
        with(bpe(source, source->unknown_token), "end_of_word_suffix", json_string("</w>"));
    return with(stages(normalizer, pre_tokenizer, model), "decoder", step("BPEDecoder"));
}

static json_t *bpe_with_bytes(const struct stage_source *source, const char *unknown_token)
{
    return with(with(bpe(source, unknown_token), "byte_fallback", json_true()), "fuse_unk",
                json_true());
}

static json_t *unigram(const struct stage_source *source, json_t *unknown_id)
{
    return json_pack("{sssO?so}", "type", "Unigram", "vocab", vocabulary(source), "unk_id",
                     unknown_id);
}

static json_t *configured_unknown_id(const struct stage_source *source, int fallback)
{
    json_t *id = json_object_get(source->settings, "unk_id");
    return id ? json_incref(id) : json_integer(fallback);
}

/* The unknown token's place in a Unigram vocabulary. Some classes find it only with a score of 0.
 */
static json_t *find_unknown_id(const struct stage_source *source, bool has_no_score,
                               json_t *fallback)
{
    const json_t *entries = vocabulary(source);
    for (size_t id = 0; source->unknown_token && id < json_array_size(entries); id++) {
        const json_t *entry = json_array_get(entries, id);
        if (text_equals(spec_string(json_array_get(entry, 0)), source->unknown_token) &&
            (!has_no_score || json_number_value(json_array_get(entry, 1)) == 0)) {
            json_decref(fallback);
            return json_integer((json_int_t)id);
        }
    }
    return fallback;
}

/* Classes with WordPiece */

static json_t *wordpiece_stages(const struct stage_source *source, json_t *normalizer)
{
    return with(stages(normalizer, step("BertPreTokenizer"), wordpiece(source)), "decoder",
                step("WordPiece"));
}

json_t *stages_bert(struct stage_source *source)
{
    return wordpiece_stages(source, bert_normalizer(source, option(source, "do_lower_case", true)));
}

/* It lowercases whatever do_lower_case says. */
json_t *stages_dpr(struct stage_source *source)
{
    return wordpiece_stages(source, bert_normalizer(source, true));
}

json_t *stages_funnel(struct stage_source *source)
{
    json_t *normalizer = bert_normalizer(source, option(source, "do_lower_case", true));
    return wordpiece_stages(
        source, with(normalizer, "clean_text", json_boolean(option(source, "clean_text", true))));
}

/* As a post-processor, ByteLevel only trims offsets. */
json_t *stages_mpnet(struct stage_source *source)
{
    return with(stages_bert(source), "post_processor", byte_level(false));
}

/* Classes with BPE */

json_t *stages_gpt2(struct stage_source *source)
{
    return stages(json_null(), byte_level(option(source, "add_prefix_space", false)),
                  bpe(source, NULL));
}

json_t *stages_roberta(struct stage_source *source)
{
    json_t *trim = with(byte_level(option(source, "add_prefix_space", false)), "trim_offsets",
                        json_boolean(option(source, "trim_offsets", true)));
    return with(stages_gpt2(source), "post_processor", trim);
}

json_t *stages_gpt_neox(struct stage_source *source)
{
    return with(with(stages_gpt2(source), "normalizer", step("NFC")), "post_processor",
                json_null());
}

json_t *stages_blenderbot(struct stage_source *source)
{
    return stages(json_null(), byte_level(option(source, "add_prefix_space", true)),
                  bpe(source, NULL));
}

static json_t *qwen_stages(struct stage_source *source, const char *expression)
{
    json_t *bytes =
        with(byte_level(option(source, "add_prefix_space", false)), "use_regex", json_false());
    return stages(step("NFC"), pre_tokenizers(split("Regex", expression, "Isolated"), bytes),
                  bpe(source, NULL));
}

json_t *stages_qwen2(struct stage_source *source)
{
    return qwen_stages(source, GPT4_EXPRESSION("\\p{N}"));
}

json_t *stages_qwen3_5(struct stage_source *source)
{
    return qwen_stages(source,
                       "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?[\\p{L}\\p{M}]+|\\p{N}"
                       "| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+");
}

json_t *stages_cohere(struct stage_source *source)
{
    return stages(step("NFC"),
                  pre_tokenizers(with(step("Digits"), "individual_digits", json_true()),
                                 byte_level(option(source, "add_prefix_space", false))),
                  bpe(source, NULL));
}

json_t *stages_clip(struct stage_source *source)
{
    const char *words = "<\\|startoftext\\|>|<\\|endoftext\\|>|'s|'t|'re|'ve|'m|'ll|'d"
                        "|[\\p{L}]+|[\\p{N}]|[^\\s\\p{L}\\p{N}]+";
    return stages_with_word_ends(
        source,
        normalizers(
            json_pack("[ooo]", step("NFC"), replace("Regex", "\\s+", " "), step("Lowercase"))),
        pre_tokenizers(with(split("Regex", words, "Removed"), "invert", json_true()),
                       byte_level(false)));
}

json_t *stages_openai_gpt(struct stage_source *source)
{
    return stages_with_word_ends(source, step("BertNormalizer"), step("BertPreTokenizer"));
}

/* Its special tokens have fixed ids. */
json_t *stages_herbert(struct stage_source *source)
{
    json_t *cased = with(step("BertNormalizer"), "lowercase", json_false());
    return with(
        stages_with_word_ends(source, cased, step("BertPreTokenizer")), "post_processor",
        json_pack("{sss[si]s[si]}", "type", "BertProcessing", "cls", "<s>", 0, "sep", "</s>", 2));
}

json_t *stages_llama(struct stage_source *source)
{
    bool adds_prefix_space = option(source, "add_prefix_space", true);
    const char *scheme = flag(source, "legacy", false) ? "always" : "first";
    json_t *spaces = with(metaspace(adds_prefix_space ? scheme : "never"), "split", json_false());
    return with(stages(json_null(), spaces, bpe_with_bytes(source, NULL)), "decoder",
                sentencepiece_decoder(adds_prefix_space));
}

json_t *stages_code_llama(struct stage_source *source)
{
    const char *scheme = option(source, "add_prefix_space", true) ? "first" : "never";
    return with(stages(json_null(), with(metaspace(scheme), "split", json_false()),
                       bpe_with_bytes(source, source->unknown_token)),
                "decoder", sentencepiece_decoder(true));
}

json_t *stages_gemma(struct stage_source *source)
{
    return with(stages(replace("String", " ", SPACE_MARK),
                       split("String", " ", "MergedWithPrevious"),
                       bpe_with_bytes(source, source->unknown_token)),
                "decoder", sentencepiece_decoder(false));
}

/* Classes with Unigram */

json_t *stages_xlm_roberta(struct stage_source *source)
{
    return stages(charsmap(source), words_then(configured_metaspace(source)),
                  unigram(source, json_integer(3)));
}

json_t *stages_camembert(struct stage_source *source)
{
    return stages(charsmap(source), words_then(configured_metaspace(source)),
                  unigram(source, find_unknown_id(source, false, json_integer(0))));
}

json_t *stages_barthez(struct stage_source *source)
{
    return stages(deberta_normalizer(source, false, SPACE_MARK), configured_metaspace(source),
                  unigram(source, json_integer(3)));
}

json_t *stages_albert(struct stage_source *source)
{
    return stages(albert_normalizer(source, json_null(), flag(source, "keep_accents", false),
                                    flag(source, "do_lower_case", true)),
                  words_then(configured_metaspace(source)), unigram(source, json_integer(1)));
}

json_t *stages_rembert(struct stage_source *source)
{
    return stages(albert_normalizer(source, replace("Regex", " {2,}", " "),
                                    flag(source, "keep_accents", true),
                                    flag(source, "do_lower_case", false)),
                  configured_metaspace(source), unigram(source, json_integer(2)));
}

json_t *stages_big_bird(struct stage_source *source)
{
    return stages(normalizers(json_pack("[oo]", replace("Regex", "(?<! ) +\\z", ""),
                                        replace("Regex", " {2,}", SPACE_MARK))),
                  configured_metaspace(source),
                  unigram(source, find_unknown_id(source, true, json_integer(100))));
}

json_t *stages_deberta_v2(struct stage_source *source)
{
    const char *scheme = flag(source, "add_prefix_space", true) ? "always" : "first";
    return stages(deberta_normalizer(source, flag(source, "do_lower_case", false), " "),
                  pre_tokenizers(step_if(flag(source, "split_by_punct", false), "Punctuation"),
                                 metaspace(scheme)),
                  unigram(source, find_unknown_id(source, true, configured_unknown_id(source, 1))));
}

/* It strips accents whatever keep_accents says. */
json_t *stages_xlnet(struct stage_source *source)
{
    return stages(
        albert_normalizer(source, json_null(), false, flag(source, "do_lower_case", false)),
        words_then(metaspace("always")), unigram(source, configured_unknown_id(source, 0)));
}

json_t *stages_t5(struct stage_source *source)
{
    return stages(charsmap(source), words_then(metaspace("always")),
                  unigram(source, json_integer(2)));
}

/* It drops ASCII's punctuation, and then is SentencePiece itself, which spells unknown bytes. */
json_t *stages_siglip(struct stage_source *source)
{
    json_t *steps = json_pack("[oooo]", step_if(flag(source, "do_lower_case", true), "Lowercase"),
                              replace("Regex", "[!-/:-@\\[-`{-~]", ""),
                              replace("Regex", "\\s+", " "), charsmap(source));
    bool spells_bytes = json_is_true(spec_get(spec_get(source->spec, "model"), "byte_fallback"));
    return stages(normalizers(steps), words_then(metaspace("always")),
                  with(unigram(source, find_unknown_id(source, false, json_integer(2))),
                       "byte_fallback", json_boolean(spells_bytes)));
}

/* GGUF files, which list the model themselves */

json_t *stages_of_byte_level(const struct byte_level_split *words)
{
    json_t *first = json_null();
    if (words->expression)
        first = split("Regex", words->expression, "Isolated");
    else if (words->isolates_digits)
        first = with(step("Digits"), "individual_digits", json_true());

    json_t *bytes = with(byte_level(false), "use_regex", json_boolean(!words->expression));
    return stages(step_if(words->composes, "NFC"), pre_tokenizers(first, bytes), json_null());
}

json_t *stages_of_sentencepiece(bool adds_prefix_space)
{
    json_t *prefix =
        adds_prefix_space ? with(step("Prepend"), "prepend", json_string(SPACE_MARK)) : json_null();
    json_t *spaces = normalizers(json_pack("[oo]", prefix, replace("String", " ", SPACE_MARK)));
    return with(stages(spaces, json_null(), json_null()), "decoder",
                sentencepiece_decoder(adds_prefix_space));
}
