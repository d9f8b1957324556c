#include "formats/multipart.h"

#include <stdlib.h>

#include "base/macros.h"
#include "tests/unit/harness.h"

#define TYPE "multipart/form-data; boundary=b"
#define NAMED "Content-Disposition: form-data; name=\"a\"\r\n"

/* Gives the parts as "[name=content]". */
static enum status spell(const char *type, const char *body, struct error *parts, struct error *err)
{
    struct multipart_reader form;
    TRY(multipart_begin(&form, type, text_of(body), err));
    for (struct form_part part;;) {
        TRY(multipart_next(&form, &part, err));
        if (!part.name.bytes)
            return ST_OK;
        error_append(parts, "[%.*s=%.*s]", (int)part.name.length, part.name.bytes,
                     (int)part.content.length, part.content.bytes);
    }
}

static const struct {
    const char *type, *body, *parts;
} forms[] = {
    {TYPE, "--b--", ""},
    {TYPE, "--b\r\n" NAMED "\r\n1\r\n--b\r\n" NAMED "\r\n\r\n--b--\r\n", "[a=1][a=]"},
    {TYPE, "preamble\r\n--b \t\r\n" NAMED "\r\n1\r\n--b--\r\nepilogue", "[a=1]"},
    {TYPE, "--b\r\n" NAMED "\r\nx--b--y\r\n--b--", "[a=x--b--y]"},

    /* As .NET and Java send them. */
    {"Multipart/Form-Data;charset=UTF-8;Boundary=\"b; c\"",
     "--b; c\r\nContent-Type: text/plain\r\ncontent-disposition: form-data; name=a\r\n"
     "Content-Transfer-Encoding: 8bit\r\n\r\n1\r\n--b; c--",
     "[a=1]"},

    /* A file's name may hold anything. */
    {TYPE,
     "--b\r\nContent-Disposition: form-data; filename=\"\\\"; name=x\"; "
     "name=\"a\"\r\n\r\n1\r\n--b--",
     "[a=1]"},

    /* A parameter may be empty, or have no value. */
    {"multipart/form-data;; boundary=b",
     "--b\r\nContent-Disposition: form-data; flag; name=a\r\n\r\n1\r\n--b--", "[a=1]"},
};

TEST_EACH(a_form_gives_its_parts, COUNT_OF(forms))
{
    struct error err, parts = {""};
    ASSERT_OK(spell(forms[_i].type, forms[_i].body, &parts, &err));
    ck_assert_str_eq(parts.text, forms[_i].parts);
}

static const struct {
    const char *type, *body, *cause;
} faults[] = {
    {NULL, "", "must be multipart/form-data"},
    {"application/json", "{}", "its Content-Type is 'application/json'"},
    {"multipart/form-data", "--b--", "must give a boundary"},
    {TYPE, "--c--", "does not hold the boundary"},
    {TYPE, "--b\n" NAMED "\n1\n--b--", "CR LF"},
    {TYPE, "--b\r\n\r\n1\r\n--b--", "has no name"},
};

TEST_EACH(a_malformed_form_is_refused_with_the_cause, COUNT_OF(faults))
{
    struct error err, parts = {""};
    ASSERT_FAILS(spell(faults[_i].type, faults[_i].body, &parts, &err), ST_INVALID,
                 faults[_i].cause);
}

/* To search the rest of it for each parameter would take minutes. */
TEST(a_long_header_is_read_once)
{
    const char *start = "--b\r\nContent-Disposition: form-data", *end = "\r\n\r\n1\r\n--b--";
    size_t count = 4 * MIB;
    char *body = malloc(strlen(start) + count + strlen(end) + 1);
    ck_assert_ptr_nonnull(body);
    stpcpy((char *)memset(stpcpy(body, start), ';', count) + count, end);

    struct error err, parts = {""};
    ASSERT_FAILS(spell(TYPE, body, &parts, &err), ST_INVALID, "has no name");
    free(body);
}

TEST(a_form_that_is_cut_anywhere_is_refused)
{
    char body[] = "--b\r\n" NAMED "\r\n1\r\n--b\r\n" NAMED "\r\n2\r\n--b--";
    for (size_t length = strlen(body); length > 0; length--) {
        body[length - 1] = '\0';
        struct error err, parts = {""};
        ck_assert_int_eq(spell(TYPE, body, &parts, &err), ST_INVALID);
    }
}
