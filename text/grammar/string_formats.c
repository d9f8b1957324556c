/* string_formats.c: each format as a pattern, after the RFC that JSON Schema names for it. */
#include "text/grammar/string_formats.h"

#include "base/macros.h"

#define HEX "[0-9a-fA-F]"

#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)"
#define MONTH_AND_DAY \
    "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(?!0000)(\\d{4}-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_AND_MINUTE ")"

#define AMOUNT "\\d{1,6}"
#define DAYS "(" AMOUNT "D|" AMOUNT "M(" AMOUNT "D)?|" AMOUNT "Y(" AMOUNT "M(" AMOUNT "D)?)?)"
#define HOURS "T(" AMOUNT "S|" AMOUNT "M(" AMOUNT "S)?|" AMOUNT "H(" AMOUNT "M(" AMOUNT "S)?)?)"
#define DURATION "P(" DAYS "(" HOURS ")?|" HOURS "|" AMOUNT "W)"

#define LABEL "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define HOSTNAME LABEL "(\\." LABEL ")*"
#define EMAIL "[\\w%+'-]+(\\.[\\w%+'-]+)*@(" LABEL "\\.)+[a-zA-Z]{2,24}"

#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(" GROUP "(:" GROUP "){0," #more "})?"
#define SHORTENED(before, after) "|(" GROUP ":){" #before "}:" GROUPS(after)
#define IPV6                                                                                     \
    "((" GROUP ":){7}" GROUP "|::" GROUPS(6) "|(" GROUP ":){7}:" SHORTENED(1, 5) SHORTENED(2, 4) \
        SHORTENED(3, 3) SHORTENED(4, 2) SHORTENED(5, 1) SHORTENED(6, 0) ")"

#define URI_CHARACTER(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define SEGMENTS "(/" URI_CHARACTER(":@") "*)*"
#define AUTHORITY "//(" URI_CHARACTER(":") "+@)?" URI_CHARACTER("") "*(:\\d{1,5})?" SEGMENTS
#define QUERY "(\\?" URI_CHARACTER(":@/?") "*)?(#" URI_CHARACTER(":@/?") "*)?"
#define SCHEME "[a-zA-Z][a-zA-Z0-9+.-]{0,15}:"
#define URI SCHEME "(" AUTHORITY "|/?" URI_CHARACTER(":@") "+" SEGMENTS ")" QUERY
#define URI_REFERENCE "(" URI "|(" AUTHORITY "|/?(" URI_CHARACTER("@") "+" SEGMENTS ")?)" QUERY ")"

#define UUID(version, variant) \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define BASE64_DIGIT "[a-zA-Z0-9+/]"
#define BASE64 "(" BASE64_DIGIT "{4})*(" BASE64_DIGIT "{2}==|" BASE64_DIGIT "{3}=)?"

#define WHOLE(pattern) "^" pattern "$"

static const struct string_format formats[] = {
    {"date", WHOLE(DATE), 0},
    {"time", WHOLE(TIME), 0},
    {"date-time", WHOLE(DATE "T" TIME), 0},
    {"duration", WHOLE(DURATION), 0},
    {"email", WHOLE(EMAIL), 254},
    {"idn-email", WHOLE(EMAIL), 254},
    {"hostname", WHOLE(HOSTNAME), 253},
    {"ipv4", WHOLE(IPV4), 0},
    {"ipv6", WHOLE(IPV6), 0},
    {"uri", WHOLE(URI), 0},
    {"iri", WHOLE(URI), 0},
    {"uri-reference", WHOLE(URI_REFERENCE), 0},
    {"iri-reference", WHOLE(URI_REFERENCE), 0},
    {"json-pointer", WHOLE("(/([^~/]|~[01])*)*"), 0},
    {"uuid", WHOLE(UUID(HEX, HEX)), 0},

    /* These are pydantic's and OpenAPI's. */
    {"uuid4", WHOLE(UUID("4", "[89abAB]")), 0},
    {"base64", WHOLE(BASE64), 0},
    {"byte", WHOLE(BASE64), 0},
    {"binary", NULL, 0},
    {"password", NULL, 0},
    {"path", NULL, 0},
    {"file-path", NULL, 0},
    {"directory-path", NULL, 0},
};

const struct string_format *string_format_find(struct text name)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (text_equals(name, formats[i].name))
            return &formats[i];
    return NULL;
}
