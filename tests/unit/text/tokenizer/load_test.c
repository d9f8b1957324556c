#include "base/macros.h"
#include "tests/unit/faults/fault.h"
#include "tests/unit/harness.h"
#include "tests/unit/text/tokenizer/files.h"
#include "text/tokenizer/spec.h"

#define MODEL "'model': {'type': 'WordPiece', 'vocab': {'[UNK]': 0}}"
#define SPLIT(expression)                                                               \
    "{'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', 'pattern': {'Regex': " \
    "'" expression "'}}}"

static const struct {
    const char *name, *content;
    enum status status;
    const char *message;
} broken[] = {
    {"README.md", "", ST_NOT_FOUND, "has no tokenizer"},
    {"spiece.model", "", ST_UNSUPPORTED, "SentencePiece model, and a tokenizer.json is needed"},
    {"vocab.json", "{}", ST_UNSUPPORTED, "no tokenizer_class that is known to read it"},
    {"vocab.txt", "", ST_INVALID, "the cls_token \"[CLS]\" is not in the vocabulary"},
    {"vocab.txt", "[CLS]\n[SEP]\n", ST_INVALID, "the unknown token \"[UNK]\" is not in"},
    {"vocab.txt", "a\ncaf\xE9\n", ST_INVALID, "vocab.txt, line 2 is not UTF-8"},
    {"vocab.txt", "a\rb\r", ST_INVALID, "line 1 holds a carriage return"},
    {"tokenizer_config.json", "{", ST_INVALID, "tokenizer_config.json, line 1"},
    {"tokenizer.json", "[]", ST_INVALID, "must hold an object"},
    {"tokenizer.json", "{}", ST_INVALID, "tokenizer.json: model: expected an object"},
    {"tokenizer.json", "{'version': '2.0'}", ST_UNSUPPORTED, "\"version\" is \"2.0\""},
    {"tokenizer.json", "{'stemmer': {}}", ST_UNSUPPORTED, "unknown option \"stemmer\""},
    {"tokenizer.json", "{'normalizer': {'type': 'Nmt'}}", ST_UNSUPPORTED,
     "normalizer: type \"Nmt\" is not supported"},
    {"tokenizer.json", "{'normalizer': {'type': 'NFC', 'fast': true}}", ST_UNSUPPORTED,
     "NFC: unknown option \"fast\""},
    {"tokenizer.json", "{'normalizer': {'type': 'Strip', 'strip_left': 1}}", ST_INVALID,
     "\"strip_left\" must be true or false"},
    {"tokenizer.json",
     "{'normalizer': {'type': 'Precompiled', 'precompiled_charsmap': '/////w=='}}", ST_INVALID,
     "is truncated"},
    {"tokenizer.json", "{'normalizer': {'type': 'Precompiled', 'precompiled_charsmap': '?'}}",
     ST_INVALID, "is not base64"},
    {"tokenizer.json", "{'pre_tokenizer': {'type': 'Metaspace', 'replacement': ''}}", ST_INVALID,
     "must be one character"},
    {"tokenizer.json", SPLIT("(a"), ST_INVALID, "the expression \"(a\": missing closing"},
    {"tokenizer.json", SPLIT("a*"), ST_UNSUPPORTED, "an empty match"},
    {"tokenizer.json", SPLIT("[a-z&&b]"), ST_UNSUPPORTED, "\"&&\" is not supported"},
    {"tokenizer.json", "{'model': {'vocab': {'a': 0}}}", ST_UNSUPPORTED, "\"WordLevel\" is not"},
    {"tokenizer.json", "{'model': {'vocab': {'a': -1}, 'merges': []}}", ST_INVALID,
     "the id of \"a\" must be"},
    {"tokenizer.json", "{'model': {'vocab': {'a': 0}, 'merges': ['a a']}}", ST_INVALID,
     "merge 1: the result \"aa\" is not in"},
    {"tokenizer.json", "{'model': {'vocab': {'a': 0}, 'merges': [['a']]}}", ST_INVALID,
     "merge 1: expected two tokens"},
    {"tokenizer.json", "{'model': {'vocab': {'a': 0}, 'merges': [], 'dropout': 0.1}}",
     ST_UNSUPPORTED, "\"dropout\" makes tokens random"},
    {"tokenizer.json", "{'model': {'vocab': [['a', NaN]]}}", ST_INVALID, "the score of token 0"},
    {"tokenizer.json", "{'model': {'vocab': [['a', 0]], 'unk_id': 1}}", ST_INVALID,
     "\"unk_id\" is 1"},
    {"tokenizer.json", "{" MODEL ", 'added_tokens': [{'id': 1}]}", ST_INVALID,
     "added_tokens: entry 1: \"content\" is missing"},
    {"tokenizer.json",
     "{" MODEL ", 'post_processor': {'type': 'TemplateProcessing', 'single': []}}", ST_UNSUPPORTED,
     "\"single\" must hold each of its texts once"},
};

TEST_EACH(a_broken_tokenizer_is_refused_with_the_cause, COUNT_OF(broken))
{
    struct files files;
    files_init(&files);
    files_write_json(&files, broken[_i].name, broken[_i].content);

    struct error err;
    struct tokenizer *tokenizer;
    ASSERT_FAILS(tokenizer_load(files.folder, &tokenizer, &err), broken[_i].status,
                 broken[_i].message);
    ck_assert_ptr_nonnull(strstr(err.text, files.folder));
    files_fini(&files);
}

static struct tokenizer *load_and_remove(struct files *files)
{
    struct error err;
    struct tokenizer *tokenizer;
    ASSERT_OK(tokenizer_load(files->folder, &tokenizer, &err));
    files_fini(files);
    return tokenizer;
}

TEST(a_vocabulary_from_windows_keeps_its_ids)
{
    struct files files;
    files_init(&files);
    files_write(&files, "vocab.txt", "\xEF\xBB\xBF[UNK]\r\n[CLS]\r\n\r\n[SEP] \r\nHi\r\nhi\r\n##s");
    files_write_json(&files, "tokenizer_config.json", "{'do_lower_case': false}");
    files_write_json(&files, "added_tokens.json", "{'<b>': 8, '<a>': 7}");
    struct tokenizer *tokenizer = load_and_remove(&files);

    struct encode_request request = {.first = TEXT("His <b> x"), .add_special_tokens = true};
    ck_assert_str_eq(spell(tokenizer, &request).text, "[CLS] Hi ##s <b> [UNK] [SEP]");
    ck_assert_mem_eq(tokenizer_token_text(tokenizer, 4).bytes, "Hi", 2);
    ck_assert_mem_eq(tokenizer_token_text(tokenizer, 7).bytes, "<a>", 3);

    /* [PAD] and [MASK] are added after the others. */
    ck_assert_uint_eq(tokenizer_vocabulary_size(tokenizer), 11);
    ck_assert_ptr_null(tokenizer_token_text(tokenizer, 11).bytes);
    ck_assert_ptr_null(tokenizer_token_text(tokenizer, -1).bytes);
    tokenizer_destroy(tokenizer);
}

TEST(merges_from_windows_keep_their_ranks)
{
    struct files files;
    files_init(&files);
    files_write_json(&files, "config.json", "{'model_type': 'gpt2'}");
    files_write_json(&files, "vocab.json", "{'a': 0, 'b': 1, 'c': 2, 'ab': 3, 'bc': 4}");
    files_write(&files, "merges.txt", "\xEF\xBB\xBF#version: 0.2\r\nb c\r\na b\r\n\r\n");
    struct tokenizer *tokenizer = load_and_remove(&files);

    ck_assert_str_eq(spell(tokenizer, &(struct encode_request){.first = TEXT("abcab")}).text,
                     "a bc ab");
    tokenizer_destroy(tokenizer);
}

#define LETTERS "'vocab': {'a': 0, '<unk>': 1, '[UNK]': 2, '<|endoftext|>': 3}"
#define PIECES "'vocab': [['a', -1], ['b', -1], ['<unk>', 0], ['[UNK]', 0]]"

static const struct {
    const char *class_name, *model;
} classes[] = {
    {"MPNet", "'type': 'WordPiece', " LETTERS},
    {"Qwen2", "'merges': [], " LETTERS},
    {"Herbert", "'merges': [], " LETTERS},
    {"Llama", "'merges': [], " LETTERS},
    {"Albert", PIECES},
    {"DebertaV2", PIECES},
    {"T5", PIECES},
    {"PreTrained", PIECES},
};

TEST_EACH(any_allocation_may_fail_while_a_class_is_built, COUNT_OF(classes))
{
    char content[256];
    struct files files;
    files_init(&files);
    snprintf(content, sizeof content,
             "{'tokenizer_class': '%sTokenizer', 'image_token': '<i>', 'extra_ids': 2}",
             classes[_i].class_name);
    files_write_json(&files, "tokenizer_config.json", content);
    snprintf(content, sizeof content,
             "{'model': {%s}, 'added_tokens': [{'id': 4, 'content': '<a>'}]}", classes[_i].model);
    files_write_json(&files, "tokenizer.json", content);
    files_write_json(&files, "special_tokens_map.json", "{'pad_token': {'content': '<p>'}}");
    files_write_json(&files, "added_tokens.json", "{'<b>': 5}");
    allocator_include_jansson();

    struct error err;
    struct tokenizer *healthy;
    ASSERT_OK(tokenizer_load(files.folder, &healthy, &err));

    for (size_t number = 1;; number++) {
        struct tokenizer *tokenizer = NULL;
        fault_arm((struct injection){.kind = FAULT_ALLOCATION, .number = number});
        enum status status = tokenizer_load(files.folder, &tokenizer, &err);
        size_t size = tokenizer ? tokenizer_vocabulary_size(tokenizer) : 0;
        tokenizer_destroy(tokenizer);
        size_t calls = fault_disarm();

        if (status == ST_OK)
            ck_assert_uint_eq(size, tokenizer_vocabulary_size(healthy));
        else
            ck_assert_msg(strstr(err.text, "out of memory"), "call %zu: %s", number, err.text);
        ck_assert_msg(allocator_live_blocks() == 0, "call %zu: memory leaks", number);
        if (calls < number)
            break;
    }
    tokenizer_destroy(healthy);
    files_fini(&files);
}
